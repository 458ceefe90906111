"""Rotary positions, with the scalings that config.json can ask for."""

import numpy as np


def plain(frequencies, *_):
    return frequencies, 1


def linear(frequencies, scaling, *_):
    return frequencies / scaling["factor"], 1


def blend(frequencies, kept, factor):
    kept = np.clip(kept, 0, 1)
    return frequencies * (kept + (1 - kept) / factor)


def llama3(frequencies, scaling, *_):
    """Pairs that turned often within the original context stay, and slow ones are stretched."""
    turns = frequencies * scaling["original_max_position_embeddings"] / (2 * np.pi)
    low, high = scaling["low_freq_factor"], scaling["high_freq_factor"]
    return blend(frequencies, (turns - low) / (high - low), scaling["factor"]), 1


def yarn(frequencies, scaling, config, _):
    """As llama3, but the ramp is straight over the pairs' indices, and attention is sharpened."""

    def pair_that_turns(times):
        period = scaling["original_max_position_embeddings"] / (2 * np.pi * times)
        return len(frequencies) * np.log(period) / np.log(config.rope_base)

    first = pair_that_turns(scaling.get("beta_fast", 32))
    last = pair_that_turns(scaling.get("beta_slow", 1))
    if scaling.get("truncate", True):
        first, last = np.floor(first), np.ceil(last)
    first, last = max(first, 0), min(last, 2 * len(frequencies) - 1)
    kept = (last - np.arange(len(frequencies))) / (last - first)
    gain = scaling.get("attention_factor", 1 + np.log(scaling["factor"]) / 10)
    if "mscale_all_dim" in scaling:
        gain /= 1 + scaling["mscale_all_dim"] * np.log(scaling["factor"]) / 10
    return blend(frequencies, kept, scaling["factor"]), gain


def longrope(frequencies, scaling, config, length):
    original = scaling["original_max_position_embeddings"]
    factors = scaling["long_factor" if length > original else "short_factor"]
    gain = np.sqrt(np.log(config.context) / np.log(original))
    return frequencies / factors, scaling.get("attention_factor", gain)


def proportional(frequencies, scaling, *_):
    """Only the fastest pairs turn."""
    turning = np.arange(len(frequencies)) < scaling["partial_rotary_factor"] * len(frequencies)
    return frequencies * turning, 1


SCALINGS = {
    "proportional": proportional,
    "linear": linear,
    "llama3": llama3,
    "yarn": yarn,
    "longrope": longrope,
}


def rotation(config, length, layer=None):
    """Each pair's angle per position, and the factor on the rotated elements."""
    pairs = config.rotary_width // 2
    base, scaling = config.rope_base, config.rope_scaling
    if config.local_rope_base and layer is not None and config.window_of(layer):
        base, scaling = config.local_rope_base, None
    scale = SCALINGS[scaling["rope_type"]] if scaling else plain
    return scale(base ** (-np.arange(pairs) / pairs), scaling, config, length)


def rotate(heads, config, layer):
    """On [head, position, element]: elements i and i + pairs form a complex number."""
    frequencies, gain = rotation(config, heads.shape[1], layer)
    real, imaginary, rest = np.split(heads, [len(frequencies), 2 * len(frequencies)], axis=-1)
    angles = np.outer(np.arange(heads.shape[1]), frequencies)
    turned = (real + 1j * imaginary) * gain * np.exp(1j * angles)
    return np.concatenate([turned.real, turned.imag, rest], axis=-1)
