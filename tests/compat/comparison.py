"""Compares today's results with recorded ones."""

import pytest


def assert_like(today, recorded, where="", **tolerance):
    """Floats are close, and all else is equal. An object may have gained keys."""
    if isinstance(recorded, dict):
        for key, value in recorded.items():
            assert key in today, f"{where}.{key} is missing"
            assert_like(today[key], value, f"{where}.{key}", **tolerance)
    elif isinstance(recorded, list):
        assert len(today) == len(recorded), where
        for index, pair in enumerate(zip(today, recorded, strict=True)):
            assert_like(*pair, f"{where}[{index}]", **tolerance)
    elif isinstance(recorded, float):
        assert today == pytest.approx(recorded, **tolerance), where
    else:
        assert today == recorded, where
