"""Sparse logits against the numpy forward pass with the same profile's selectors."""

import functools
import shlex

import numpy as np
import pytest

from support.forward_pass import reference_logits
from support.logits import FLOAT_KL_BOUND, SPLITS, assert_same_bits, chunked, hearth_logits, mean_kl
from support.numpy_worker import NumpyWorker
from support.profile_file import PREDICTOR, THRESHOLD, Profile, SparseReference
from support.programs import hearth_json, program
from support.tiny_model import random_tokens

TOKENS = random_tokens(96)
OTHER = random_tokens(300, seed=1)
# A model, the selector, and how to make the profile by hand if it is not the prepared one.
CASES = {
    "gate-leads": ("swiglu", THRESHOLD, {}),
    "up-leads": ("swiglu", THRESHOLD, {"up_leads": True}),
    "gelu": ("gelu", THRESHOLD, {}),
    "relu": ("relu", PREDICTOR, {}),
    "gated-relu": ("gated-relu", PREDICTOR, {}),
    "prepared-swiglu": ("swiglu", THRESHOLD, None),
    "prepared-gelu": ("gelu", THRESHOLD, None),
    "prepared-relu": ("relu", PREDICTOR, None),
}
EACH_SELECTOR = pytest.mark.parametrize("case", ["gate-leads", "relu"], indirect=True)


def sparse(steps):
    return [[piece | {"sparse": True} for piece in step] for step in steps]


# Whole batches, small ones, and then single tokens.
STEPS = sparse(chunked(TOKENS[:48]) + chunked(TOKENS[48:72], 3) + chunked(TOKENS[72:], 1))


class Case:
    def __init__(self, folder, prepared, selector, by_hand):
        self.model, self.path = prepared.model, prepared.path
        self.profile, self.profile_file = prepared.profile, prepared.profile_file
        if by_hand is not None:
            self.profile = prepared.hand_made(selector, **by_hand)
            self.profile_file = self.profile.write(folder / "profile")
        elif selector == PREDICTOR:  # As prepared, it misses too little to tell it from exact.
            thresholds = enumerate(self.profile.by_layer("fast", "threshold"))
            stricter = {f"fast.blk.{layer}.threshold": value + 24 for layer, value in thresholds}
            self.profile_file = self.profile.with_keys(stricter).write(folder / "profile")
            self.profile = Profile.read(self.profile_file)
        assert selector in self.profile.by_layer("fast", "selector")
        self.reference = SparseReference(self.model, self.profile, "fast", TOKENS)

    def logits(self, steps=STEPS, **options):
        job = {"profile": str(self.profile_file), "quality": "fast", "hot_fraction": 0.3} | options
        return hearth_logits(self.path, steps, **{k: v for k, v in job.items() if v is not None})

    def check(self, steps=STEPS, **options):
        actual = self.logits(steps, **options)
        assert mean_kl(self.reference.logits[: len(actual)], actual) < self.reference.bound


@pytest.fixture(scope="module")
def make_case(prepared, tmp_path_factory):
    @functools.cache
    def make(name):
        kind, *rest = CASES[name]
        return Case(tmp_path_factory.mktemp(name), prepared(kind), *rest)

    return make


@pytest.fixture(params=CASES)
def case(request, make_case):
    return make_case(request.param)


@pytest.mark.parametrize("split", ["hot-1", "hot-0.3-shm", "hot-0.3-grpc", "hot-0-shm"])
def test_logits_match_the_reference(case, split):
    case.check(**SPLITS[split])


def test_the_bound_would_catch_running_every_neuron(case):
    dense = reference_logits(case.model, TOKENS)
    assert mean_kl(case.reference.logits, dense) > 5 * case.reference.bound


def test_the_bound_would_catch_the_wrong_lead(make_case):
    gate, up = (make_case(name).reference for name in ("gate-leads", "up-leads"))
    assert mean_kl(gate.logits, up.logits) > 5 * max(gate.bound, up.bound)


def test_a_numpy_worker_beside_the_stock_one(case, attach):
    double = NumpyWorker()
    case.check(cpu_workers=[attach(double), shlex.quote(str(program("hearth-cpu-worker")))])
    assert double.input_sizes


@EACH_SELECTOR
@pytest.mark.parametrize("transport", ["shm", "grpc"])
def test_two_cpu_workers(case, transport):
    workers = [shlex.quote(str(program("hearth-cpu-worker")))] * 2
    case.check(cpu_workers=workers, transport=transport)


def test_batch_mates_change_no_bit(case):
    mates = zip(chunked(OTHER, 7, first_output=300, sequence=1), STEPS, strict=False)
    steps = [
        [*prompt, *own, {"sequence": 2, "tokens": [token], "outputs": 0, "sparse": True}]
        for token, (prompt, own) in zip(OTHER, mates, strict=False)
    ]
    alone = case.logits(sparse(chunked(TOKENS, 1)))
    assert_same_bits(case.logits(steps, threads=3), alone)


@EACH_SELECTOR
def test_only_the_first_four_positions_are_dense(case):
    dense, selected = case.logits(chunked(TOKENS)), case.logits()
    assert np.flatnonzero((dense == selected).all(axis=1)).tolist() == [0, 1, 2, 3]


@EACH_SELECTOR
def test_exact_selects_nothing_away(case):
    dense = case.logits(chunked(TOKENS), quality="exact")
    assert_same_bits(case.logits(quality="exact"), dense)


# A batch, and then decoding.
SHORT_STEPS = sparse(chunked(TOKENS[:12], 6) + chunked(TOKENS[12:16], 1))


@EACH_SELECTOR
@pytest.mark.parametrize("fences", ["on", "off"])
@pytest.mark.parametrize("no_graph", [False, True])
def test_decoding_on_the_simulator(case, simulator, monkeypatch, fences, no_graph):
    monkeypatch.setenv("HEARTH_STREAM_FENCES", fences)
    case.check(SHORT_STEPS, no_graph=no_graph, **simulator.job)


def test_a_long_step_of_dense_and_sparse_tokens_on_the_simulator(case, simulator):
    prompt = {"sequence": 1, "tokens": TOKENS[:40], "outputs": 16}
    steps = [[prompt, *sparse(chunked(TOKENS[:16]))[0]], *sparse(chunked(TOKENS[16:20], 3))]
    actual, reference = case.logits(steps, **simulator.job), case.reference
    assert mean_kl(reference_logits(case.model, TOKENS[:40])[24:], actual[:16]) < FLOAT_KL_BOUND
    assert mean_kl(reference.logits[:20], actual[16:]) < reference.bound
    assert simulator.counters()["registered_upload_bytes"] > 0


@EACH_SELECTOR
def test_budgets_are_kept_with_a_profile(case, simulator):
    def plan(*options):
        sizes = ("-p", 0, "-n", 0, "-c", 128, "--profile", case.profile_file, "--quality", "fast")
        return hearth_json("bench", case.path, *sizes, *simulator.options, *options)

    whole, ffn = plan()["vram_bytes"], case.model.ffn(0)
    for spared in (0, ffn.up.nbytes, 3 * ffn.up.nbytes):
        budget = whole - spared
        assert 0 < plan("--vram-budget", f"{budget}B")["vram_bytes"] <= budget
        case.check(SHORT_STEPS, hot_fraction=None, vram_budget=budget, **simulator.job)
        assert 0 < simulator.counters()["peak_device_bytes"] <= budget
