"""Gets logits from the real workers through hearth-test-logits, and compares them."""

import json
import os
import re
import subprocess
import tempfile

import numpy as np

from support.forward_pass import linear_with_8_bit_inputs, log_softmax, reference_logits
from support.programs import DEADLINE, program

MOST_OUTPUTS = 32  # Of one step.
FLOAT_KL_BOUND = 1e-3

# Ways to divide the neurons, as keys of a job.
SPLITS = {
    "hot-1": {"hot_fraction": 1},
    "hot-0.3-shm": {"hot_fraction": 0.3, "transport": "shm"},
    "hot-0.3-grpc": {"hot_fraction": 0.3, "transport": "grpc"},
    "hot-0-shm": {"hot_fraction": 0, "transport": "shm"},
    "hot-0-grpc": {"hot_fraction": 0, "transport": "grpc"},
}


def chunked(tokens, size=MOST_OUTPUTS, *, first_output=0, sequence=0):
    """Steps that feed one sequence, and ask for logits from position `first_output` on."""
    steps = []
    for start in range(0, len(tokens), size):
        chunk = tokens[start : start + size]
        outputs = max(0, start + len(chunk) - max(start, first_output))
        steps.append([{"sequence": sequence, "tokens": chunk, "outputs": outputs}])
    return steps


def long_then_short(tokens):
    """Little enough for the simulator: a step that is dense on the GPU, a batch, and one token."""
    return chunked(tokens[:38], 38, first_output=8) + chunked(tokens[38:44], 5)


LONG_THEN_SHORT_ROWS = slice(8, 44)


def vram_in_log(log):
    """The bytes that the GPU worker has allocated, and those that the planner gave it."""
    found = re.search(r"allocated (\d+) bytes of VRAM, of (\d+) that were planned", log)
    return int(found[1]), int(found[2])


def hearth_logits(path, steps, *, timeout=DEADLINE, **options):
    """[output, vocabulary]. The options are keys of the job: see tests/tools/logits.cc.

    On CUDA it also requires that the worker allocates exactly what was planned, so that every
    family, weight type and selector is checked for that.
    """
    on_cuda = options.get("device") == "cuda"
    environment = os.environ | ({"HEARTH_LOG": "debug"} if on_cuda else {})
    with tempfile.NamedTemporaryFile("w", suffix=".json") as job:
        json.dump({"model": str(path), "steps": steps, **options}, job)
        job.flush()
        command = [program("hearth-test-logits"), job.name]
        done = subprocess.run(
            command, capture_output=True, timeout=timeout, check=False, env=environment
        )
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    if on_cuda:
        allocated, planned = vram_in_log(done.stderr.decode(errors="replace"))
        assert allocated == planned
    pieces = [piece for step in steps for piece in step]
    outputs = sum(p["outputs"] + (1 + len(p["guesses"]) if "guesses" in p else 0) for p in pieces)
    logits = np.frombuffer(done.stdout, "<f4").reshape(outputs, -1)
    assert np.isfinite(logits).all()
    return logits


def mean_kl(expected, actual):
    """KL(expected || actual) in nats, averaged over positions."""
    assert expected.shape == actual.shape
    log_p, log_q = (log_softmax(logits.astype(np.float64)) for logits in (expected, actual))
    return float((np.exp(log_p) * (log_p - log_q)).sum(axis=-1).mean())


def quantized_kl_bound(model, tokens, expected):
    """Quantized kernels round activations to 8 bits, whose cost depends on the model.

    So measure it: round likewise in the reference. Hearth's errors are another draw of the same
    noise, and over many positions a factor of two is far beyond chance.
    """
    return 2 * mean_kl(expected, reference_logits(model, tokens, linear_with_8_bit_inputs))


def assert_same_bits(actual, expected):
    np.testing.assert_array_equal(actual.view(np.uint32), expected.view(np.uint32), strict=True)
