"""Hearth's perplexity against llama.cpp's, on real models that llama.cpp's tools quantized."""

import re
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
import pytest

from support.forward_pass import log_softmax
from support.logits import chunked, hearth_logits
from support.programs import run

# Over fewer chunks, the noise of rounding activations is as large as the tolerance.
CHUNKS, CONTEXT = 32, 512
FIRST_SCORED = CONTEXT // 2  # llama-perplexity scores the predictions made from here on.
PATIENCE = 3600


def run_tool(*command):
    done = run(*command, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout + done.stderr


MODELS = {
    "smollm2-1.7b": "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    "granite-1b": "ibm-granite/granite-3.1-1b-a400m-instruct",
}


@pytest.fixture(scope="module", params=MODELS)
def quantized(request, kept, download, llama_cpp_source, llama_cpp_program):
    """Its widths divide by 256, or llama.cpp would fall back on other types."""
    path = kept / f"{request.param}-Q4_K_M.gguf"
    if not path.exists():
        quantize = llama_cpp_program("llama-quantize")
        convert = (sys.executable, llama_cpp_source / "convert_hf_to_gguf.py", "--outtype", "f16")
        with tempfile.TemporaryDirectory(dir=kept) as folder:
            floats, result = Path(folder, "f16.gguf"), Path(folder, path.name)
            run_tool(*convert, download(MODELS[request.param]), "--outfile", floats)
            run_tool(quantize, floats, result, "Q4_K_M")
            result.rename(path)
    types = {tensor.tensor_type.name for tensor in gguf.GGUFReader(path).tensors}
    assert types == {"F32", "Q4_K", "Q6_K"}
    return path


def running_perplexities(log):
    running = np.array(re.findall(r"\[\d+\](\d+\.\d+),", log.read_text()), float)
    assert len(running) == CHUNKS
    return running


@pytest.fixture(scope="module")
def score(test_data, llama_cpp_program):
    command = (llama_cpp_program("llama-perplexity"), "-c", CONTEXT, "--chunks", CHUNKS)
    return lambda *options: run_tool(*command, "-f", test_data / "wiki.test.raw", *options)


@pytest.fixture(scope="module")
def measured(quantized, score):
    """llama.cpp's perplexity up to each chunk, and the tokens that it read, [chunk, position]."""
    log, record = (quantized.with_suffix(f".{CHUNKS}.{kind}") for kind in ("log", "logits"))
    if not log.exists():
        log.write_text(score("-m", quantized, "--kl-divergence-base", record))
    # After a magic word: the context, the vocabulary's size, the count of chunks, and the tokens.
    numbers = np.fromfile(record, "<i4", 3 + CHUNKS * CONTEXT, offset=len("_logits_"))
    assert (numbers[0], numbers[2]) == (CONTEXT, CHUNKS)
    return running_perplexities(log), numbers[3:].reshape(CHUNKS, CONTEXT).tolist()


@pytest.fixture(scope="module")
def unrounded(kept, quantized, score, llama_cpp_program):
    """The same on those weights decoded to F16. With K-quants, llama.cpp rounds its activations
    to 8 bits in blocks of 256, which alone adds 1% to SmolLM2's perplexity."""
    log = quantized.with_suffix(f".{CHUNKS}.f16.log")
    if not log.exists():
        with tempfile.TemporaryDirectory(dir=kept) as folder:
            floats = Path(folder, "decoded.gguf")
            run_tool(
                llama_cpp_program("llama-quantize"), "--allow-requantize", quantized, floats, "F16"
            )
            log.write_text(score("-m", floats))
    return running_perplexities(log)


def test_the_perplexity_of_q4_k_m(measured, unrounded, quantized, capsys):
    """Neither model adds a BOS, which llama-perplexity would put in place of each first token."""
    (rounded, chunks), scores = measured, []
    for tokens in chunks:
        steps = chunked(tokens[:FIRST_SCORED], FIRST_SCORED, first_output=FIRST_SCORED)
        steps += chunked(tokens[FIRST_SCORED:-1])
        logits = hearth_logits(
            quantized, steps, hot_fraction=0.3, context=CONTEXT, timeout=PATIENCE
        )
        following = tokens[FIRST_SCORED + 1 :]
        scores.append(log_softmax(logits.astype(np.float64))[range(len(following)), following])
    actual = np.exp(-np.mean(scores))
    with capsys.disabled():
        print(f"\nQ4_K_M perplexity: {actual:.4f} in Hearth")
        for name, running in {"the file": rounded, "its weights in F16": unrounded}.items():
            losses = np.diff(np.log(running) * np.arange(1, CHUNKS + 1), prepend=0)
            error = np.std(losses + np.mean(scores, axis=1), ddof=1) / np.sqrt(CHUNKS)
            gap = f"{actual / running[-1] - 1:+.2%}, with a standard error of {error:.2%}"
            print(f"llama.cpp on {name}: {running[-1]:.4f}; Hearth is {gap}")
    assert actual == pytest.approx(unrounded[-1], rel=0.005)
    assert actual <= rounded[-1] * 1.005
