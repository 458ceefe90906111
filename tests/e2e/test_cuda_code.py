"""What nvcc makes of the kernels. A build with HEARTH_WERROR also fails on any register spill."""

import re

import pytest

from support.programs import program

WIDE_LOAD = r"ld\.global\S*\.(v4\.[bu]32|v2\.[bu]64)"
STREAMING_WIDE_LOAD = r"ld\.global\.cs\.(v4\.[bu]32|v2\.[bu]64)"
TWO_BIT_PLANES = (10, 11)  # GGUF's numbers. A lane's 32 columns of `down` are 8 bytes in these.
FLOATS = (0, 1, 30)


@pytest.fixture(scope="module")
def kernels():
    files = list((program("hearth").parent.parent / "ptx").glob("*.ptx"))
    if not files:
        pytest.skip("this build has no CUDA")
    entries = (entry for file in files for entry in file.read_text().split(".entry ")[1:])
    return dict(entry.split("(", 1) for entry in entries)


def named(kernels, name, count):
    found = {full: code for full, code in kernels.items() if name in full}
    assert len(found) == count
    return found


@pytest.mark.parametrize(("name", "count"), [("11rows_kernel", 42), ("11down_kernel", 23)])
def test_weights_come_16_bytes_at_a_time_and_codes_use_dp4a(kernels, name, count):
    for full, code in named(kernels, name, count).items():
        number, takes_floats = re.search(r"WeightTypeE(\d+)E(Lb1)?", full).groups()
        if "rows" in name or int(number) not in TWO_BIT_PLANES:
            assert re.search(STREAMING_WIDE_LOAD, code), full
        assert ("dp4a" in code) == (int(number) not in FLOATS and not takes_floats), full


def test_the_kv_cache_comes_16_bytes_at_a_time(kernels):
    for full, code in named(kernels, "attend_kernel", 8).items():
        assert len(re.findall(WIDE_LOAD, code)) >= 8, full
        assert not re.search(r"ld\.global\S*\.[bsu](8|16)", code), full


def test_no_float_atomics_and_no_local_memory(kernels):
    assert any(re.search(r"\b(atom|red)\.\S*u64", code) for code in kernels.values())
    for full, code in kernels.items():
        assert not re.search(r"\b(atom|red)\.\S*f(16|32|64)", code), full
        assert ".local" not in code, full
