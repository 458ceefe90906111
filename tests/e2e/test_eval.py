"""`hearth eval` against the numpy forward pass."""

import numpy as np
import pytest

from support.example_workers import start_attached
from support.forward_pass import log_softmax, reference_logits
from support.logits import mean_kl
from support.prepared import MODELS
from support.profile_file import THRESHOLD, SparseReference
from support.programs import assert_refused, hearth, hearth_json
from support.proxy_worker import Proxy
from support.selection import linear_in_halves
from support.tiny_model import random_text
from support.tiny_tokenizer import encode

TEXT = random_text(200, seed=1)
TOKENS = encode(TEXT)


@pytest.fixture
def text(tmp_path):
    (tmp_path / "text").write_text(TEXT)
    return ("--text", tmp_path / "text")


def losses(logits, tokens):
    return -log_softmax(logits)[np.arange(len(logits)), tokens[1:]]


def assert_perplexity(actual, model, windows):
    """Within what rounding to 16 bits does to the average token's loss."""
    exact, rounded = (
        np.concatenate([losses(reference_logits(model, w[:-1], *how), w) for w in windows])
        for how in ([], [linear_in_halves])
    )
    assert np.log(actual) == pytest.approx(exact.mean(), abs=np.abs(rounded - exact).mean())


def test_exact_is_exact(model, model_file, text):
    result = hearth_json("eval", model_file, *text, "--tokens", 100, "--hot-fraction", 0.3)
    assert (result["tokens"], result["quality"]) == (100, "exact")
    assert (result["mean_kl"], result["top1_agreement"], result["ffn_bytes_share"]) == (0, 1, 1)
    assert result["perplexity"] == result["exact_perplexity"]
    assert_perplexity(result["perplexity"], model, [TOKENS[:101]])


def test_exact_reads_less_of_a_relu_model(prepared, text):
    result = hearth_json("eval", prepared("relu").path, *text, "--tokens", 50)
    assert result["mean_kl"] == 0
    assert result["ffn_bytes_share"] == pytest.approx((1 + result["fired_share"]) / 2, abs=0.01)
    assert result["fired_share"] < 0.3


def test_the_figures_of_a_sparse_quality(prepared, text, tmp_path):
    made, window = prepared("gelu"), TOKENS[:201]
    profile = made.hand_made(THRESHOLD)
    options = ("--profile", profile.write(tmp_path / "profile"), "--hot-fraction", 0.3)
    result = hearth_json(
        "eval", made.path, *text, "--tokens", 200, "--quality", "balanced", *options
    )
    exact = reference_logits(made.model, window[:-1])
    sparse = SparseReference(made.model, profile, "balanced", window[:-1])

    def assert_close(actual, by_token):
        """Within what flipping the doubtful choices does to the average token."""
        expected, flipped = by_token(sparse.logits), by_token(sparse.flipped)
        assert actual == pytest.approx(expected.mean(), abs=np.abs(flipped - expected).mean())

    assert_perplexity(result["exact_perplexity"], made.model, [window])
    assert_close(np.log(result["perplexity"]), lambda logits: losses(logits, window))
    assert_close(result["mean_kl"], lambda logits: np.array([*map(mean_kl, exact, logits)]))
    agreed = sparse.logits.argmax(axis=1) == exact.argmax(axis=1)
    in_doubt = sparse.logits.argmax(axis=1) != sparse.flipped.argmax(axis=1)
    assert abs(round(200 * result["top1_agreement"]) - agreed.sum()) <= in_doubt.sum()
    assert result["ffn_bytes_share"] == pytest.approx((1 + result["fired_share"]) / 2, abs=0.01)


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize(("quality", "budget"), [("balanced", 0.02), ("fast", 0.08)])
def test_budgets_hold_on_other_text(prepared, text, kind, quality, budget):
    made = prepared(kind)
    options = ("--profile", made.profile_file, "--quality", quality, "--ctx", 64)
    result = hearth_json("eval", made.path, *text, *options)
    assert 0 < result["mean_kl"] <= budget
    assert result["ffn_bytes_share"] < 1


@pytest.mark.parametrize("count", ["bytes_read", "neurons_fired"])
def test_what_a_worker_does_not_count_is_unknown(model_file, text, sandbox, attach, count):
    _, stock = start_attached(sandbox, "stock")
    silent = attach(Proxy(stock, answer=lambda response, _: response.ClearField(count)))
    options = ("--cpu-worker", silent, "--hot-fraction", 0.3)
    result = hearth_json("eval", model_file, *text, "--tokens", 5, *options)
    result |= hearth_json("bench", model_file, "-p", 2, "-n", 2, *options)
    assert {key for key, value in result.items() if value is None} == {
        "bytes_read": {"ffn_bytes_share", "bytes_per_token", "bandwidth_share"},
        "neurons_fired": {"fired_share", "gpu_load_share"},
    }[count]
    assert "an unknown share" in hearth("eval", model_file, *text, "--tokens", 5, *options).stdout


def test_a_long_text_is_cut_into_windows(model, model_file):
    result = hearth_json("eval", model_file, "--text", "-", "--ctx", 48, stdin=TEXT)
    assert result["tokens"] == len(TOKENS) - 1
    windows = [TOKENS[first : first + 49] for first in range(0, len(TOKENS) - 1, 48)]
    assert_perplexity(result["perplexity"], model, windows)


def test_the_report_names_the_quality_and_its_budget(prepared, text):
    made = prepared("swiglu")
    options = ("--profile", made.profile_file, "--quality", "balanced")
    done = hearth("eval", made.path, *text, "--tokens", 20, *options)
    assert done.returncode == 0
    assert "balanced, over 20 tokens" in done.stdout
    assert "budget of 0.02" in done.stdout


def test_bad_input_is_refused(model_file, text, tmp_path):
    assert_refused(hearth("eval", model_file), "--text")
    assert_refused(hearth("eval", model_file, "--text", tmp_path / "absent"), "absent")
    for short in ("", "a"):
        assert_refused(hearth("eval", model_file, "--text", "-", stdin=short), "too short")
    assert_refused(hearth("eval", model_file, *text, "--tokens", 0), "--tokens")
    assert_refused(hearth("eval", model_file, *text, "--quality", "fast"), "hearth prepare")
