"""Drafts change no answer, whatever makes them."""

import functools
import json
from dataclasses import replace

import numpy as np
import pytest

from support.architectures import GEMMA4, GLM, QWEN35
from support.gguf_file import write_gguf
from support.logits import vram_in_log
from support.metrics import scrape
from support.model_folder import write_folder
from support.mtp import random_head, write_gguf_with_head
from support.programs import assert_refused, hearth, hearth_json
from support.server import alone, mixed_requests, together
from support.tiny_model import Config, random_model, random_tokens

CONFIGS = {
    "dense": Config(),
    "experts": GLM,
    "hybrid": QWEN35,
    "windows": replace(GEMMA4, tied=False),
}
CASES = [
    (name, drafter)
    for name in CONFIGS
    for drafter in ("ngram", "hot", "mtp", "right", "wrong")
    if (drafter != "mtp" or name in ("experts", "hybrid"))
    and (name != "windows" or drafter == "hot")
]
REQUESTS = mixed_requests([random_tokens(40) + random_tokens(9 * i, i) for i in range(5)], 45)
REQUESTS += [REQUESTS[0] | {"stop": ["?"]}, REQUESTS[1] | {"max_tokens": 2}]
RUN = ("-p", "once", "--raw", "--temp", 0, "--ignore-eos", "--device", "host")
# A random head's guess is right only by chance.
SAMPLED_RUN = (
    "-p",
    "once",
    "--raw",
    "--temp",
    5,
    "--top-k",
    3,
    "--seed",
    1,
    "--ignore-eos",
    "--device",
    "host",
)


def with_few_words(model):
    """So that even a random drafter is sometimes right."""
    likely = np.isin(np.arange(model.config.vocabulary), [33, 300, 301, 302, 303])
    head = model.weights["lm_head.weight"] * np.where(likely, 2, 0.01)[:, None]
    return model.with_weights({"lm_head.weight": np.float32(head)})


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A model's file, and what --draft takes for each drafter."""

    @functools.cache
    def write(name):
        folder, model = tmp_path_factory.mktemp(name), with_few_words(random_model(CONFIGS[name]))
        if name in ("experts", "hybrid"):
            head = random_head(model).with_weights(
                {"lm_head.weight": model.weights["lm_head.weight"]}
            )
            path = write_gguf_with_head(folder / "model.gguf", model, head, "Q8_0")
        else:
            path = write_gguf(folder / "model.gguf", model, "Q8_0")
        contrary = model.with_weights({"lm_head.weight": -model.weights["lm_head.weight"]})
        wrong = write_gguf(folder / "wrong.gguf", contrary)
        return {"ngram": "ngram", "hot": "hot", "mtp": "mtp", "right": path, "wrong": wrong}

    return write


@pytest.fixture(scope="module")
def undrafted(serve_module, files):
    @functools.cache
    def answer(name):
        server = serve_module("--draft", "off", path=files(name)["right"], context=512)
        return alone(server, REQUESTS), scrape(server)

    return answer


@pytest.mark.parametrize(("name", "drafter"), CASES)
def test_the_same_bits_alone_and_in_a_batch(serve, files, undrafted, name, drafter):
    options = ("--draft", files(name)[drafter], "--draft-min", 3)
    server = serve(*options, path=files(name)["right"], context=512)
    expected, plain = undrafted(name)
    assert alone(server, REQUESTS) == expected
    assert together(server, REQUESTS) == expected
    metrics = scrape(server)
    assert plain("drafted_tokens_total") == 0 < metrics("drafted_tokens_total")
    assert metrics("accepted_tokens_total") > 0 or drafter == "wrong"


@pytest.mark.parametrize("name", ["dense", "experts", "hybrid"])
def test_a_drafter_that_is_always_right_and_one_that_never_is(files, name):
    run = functools.partial(hearth_json, "run", files(name)["right"], *RUN, "-n", 41)
    plain = run("--draft", "off")
    assert (plain["drafters"], plain["drafted_tokens"]) == ([], 0)
    assert plain["decode_tokens_per_s"] > 0
    # The last drafts are shorter, since they end with the answer.
    for drafter, counts in (("right", (32, 32)), ("hot", (32, 32)), ("wrong", (36 * 4 + 6, 0))):
        result = run("--draft", files(name)[drafter], "--draft-min", 4, "--draft-max", 4)
        assert (result["drafted_tokens"], result["accepted_tokens"]) == counts
        assert result["tokens"] == plain["tokens"]


def test_rejected_tokens_are_in_no_count_of_experts(files, tmp_path, monkeypatch):
    def counts(folder, *options):
        monkeypatch.setenv("HEARTH_CACHE", str(tmp_path / folder))
        cache = ("--hot-fraction", 0.5, "--expert-cache", "adaptive")
        result = hearth_json(
            "run", files("experts")["right"], *SAMPLED_RUN, "-n", 30, *cache, *options
        )
        return json.loads(next((tmp_path / folder).rglob("experts/*.json")).read_text()), result

    plain, _ = counts("plain", "--draft", "off")
    drafted, result = counts("drafted", "--draft", "mtp", "--draft-min", 3)
    assert 0 < result["accepted_tokens"] < result["drafted_tokens"]
    assert (drafted["tokens"], sum(drafted["counts"])) == (plain["tokens"], sum(plain["counts"]))


def test_hot_drafts_learn_what_the_cold_neurons_add(tmp_path):
    """Here that is nearly constant, and without it no guess would be right."""
    model = random_model(
        replace(
            Config(), family="opt", kv_heads=4, activation="relu", norm_epsilon=1e-5, context=320
        )
    )
    for name, values in model.weights.items():
        if name.endswith("up_proj.bias"):
            values[:] += 3
        values[:] *= 0.001 if name.endswith("up_proj.weight") else 1
    options = ("--hot-fraction", 0, "--draft", "hot", "--draft-min", 1, "--draft-max", 1)
    path = write_folder(tmp_path / "model", model)
    result = hearth_json(
        "run", path, *RUN[2:], "-p", "once upon a time, there was", "-n", 41, *options
    )
    assert result["accepted_tokens"] >= 19


def test_ranking_by_magnitude_needs_a_profile(prepared):
    model = prepared("swiglu")
    options = (*RUN, "-n", 8, "--hot-fraction", 0.5, "--draft", "hot", "--hot-by", "magnitude")
    assert_refused(hearth("run", model.path, *options), "hearth prepare")
    result = hearth_json("run", model.path, *options, "--profile", model.profile_file)
    assert result["hot_neurons"] == result["cold_neurons"]


@pytest.mark.parametrize(
    ("name", "drafters"),
    [("dense", ["ngram", "hot"]), ("experts", ["mtp", "hot"]), ("hybrid", ["mtp", "right"])],
)
def test_on_the_simulator_bits_depend_on_no_draft(serve, sandbox, simulator, files, name, drafters):
    """Its prompt spans pages, so that attention divides its work."""
    sandbox.environment["HEARTH_LOG"] = "debug"
    request = {"token_ids": random_tokens(66), "max_tokens": 7, "logprobs": 2}

    def answer(drafter):
        options = (*simulator.options, "--parallel", 1, "--expert-cache", "fixed", "--draft-min", 3)
        server = serve(*options, "--draft", drafter, path=files(name)["right"], context=96)
        allocated, planned = vram_in_log(server.process.wait_for_log(r"allocated .*\n")[0])
        assert allocated == planned
        return alone(server, [request]), scrape(server)("drafted_tokens_total") > 0

    expected, _ = answer("off")
    for drafter in drafters:
        assert answer(files(name)[drafter]) == (expected, True)


def test_steps_with_drafts_replay_graphs(files, simulator):
    def launches(tokens):
        options = ("--draft", files("dense")["wrong"], "--draft-min", 2, "--draft-max", 2)
        hearth_json(
            "run",
            files("dense")["right"],
            *RUN[:-2],
            *simulator.options,
            *options,
            "-n",
            tokens,
            "-c",
            64,
        )
        return simulator.counters()

    few, many = launches(7), launches(10)
    assert many["graph_launches"] - few["graph_launches"] == 3 * 3


def test_a_trace_shows_drafts(files, tmp_path):
    options = ("--draft", "mtp", "--draft-min", 2, "--trace", tmp_path / "trace.json")
    result = hearth_json("run", files("hybrid")["right"], *SAMPLED_RUN, "-n", 40, *options)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert {"Draft", "Join"} <= {event["name"] for event in events}
    for key in ("drafted_tokens", "accepted_tokens"):
        assert sum(e["args"][key] for e in events if e["name"] == "Sample") == result[key] > 0


def test_bench_drafts_only_if_asked(files):
    bench = functools.partial(hearth_json, "bench", files("dense")["right"], "-p", 4, "-n", 20)
    assert bench()["drafters"] == []
    assert bench("--draft", "hot", "--draft-min", 3, "--draft-max", 3)["accepted_tokens"] == 15


def test_plan_counts_a_drafter_and_states_its_acceptance():
    shape = ("plan", "--synthetic", "27b", "--gpu", "rtx3060", "--cpu-bandwidth", 35, "-c", 4096)
    plain, mtp = hearth_json(*shape, "--draft", "off"), hearth_json(*shape, "--draft", "mtp")
    assert "acceptance" not in plain
    assert 250 << 20 < mtp["draft_bytes"] < 500 << 20
    assert mtp["vram_bytes"] <= mtp["vram_budget_bytes"]
    assert mtp["hot_neurons"] < plain["hot_neurons"]
    assert mtp["predicted_tokens_per_s_with_drafts"] > 1.4 * plain["predicted_tokens_per_s"]
    hopeless = hearth_json(*shape, "--draft", "mtp", "--acceptance", 0.1)
    assert hopeless["predicted_tokens_per_s_with_drafts"] == hopeless["predicted_tokens_per_s"]
    assert "if 70% of their tokens are accepted" in hearth(*shape, "--draft", "mtp").stdout


def test_a_model_with_another_vocabulary_is_refused_by_name(model, model_file, tmp_path):
    other = write_folder(tmp_path / "other", model)
    tokenizer = json.loads((other / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["a"], vocabulary["b"] = vocabulary["b"], vocabulary["a"]
    (other / "tokenizer.json").write_text(json.dumps(tokenizer))
    assert_refused(
        hearth("run", model_file, *RUN, "--draft", other), other, "another vocabulary", "'b'"
    )


@pytest.mark.parametrize("vocabulary", [515, 544])
def test_tables_may_be_padded_differently(tmp_path, vocabulary):
    own = write_folder(tmp_path / "own", random_model(Config(vocabulary=vocabulary)))
    other = write_folder(
        tmp_path / "other", random_model(Config(vocabulary=515 + 544 - vocabulary))
    )
    run = functools.partial(hearth_json, "run", own, *RUN, "-n", 90)
    assert run("--draft", other, "--draft-min", 3)["tokens"] == run("--draft", "off")["tokens"]


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        (("--draft", "ngrams"), "give auto, off"),
        (("--draft", "missing.gguf"), "no such file"),
        (("--draft", "hot", "--draft", "mtp"), "only ngram can join"),
        (("--draft-min", 5, "--draft-max", 4), "more than --draft-max"),
        (("--draft-max", 32), "from 0 to 31"),
    ],
)
def test_bad_flags(model_file, options, phrase):
    assert_refused(hearth("run", model_file, *RUN, *options), phrase)
