"""`hearth prepare`, and how other commands find and use its profiles."""

import re
import shutil
import threading

import numpy as np
import pytest

from support.forward_pass import greedy_tokens, reference_logits
from support.gguf_file import write_gguf
from support.logits import chunked, hearth_logits
from support.numpy_worker import NumpyWorker
from support.prepared import MODELS, Prepared
from support.profile_file import ALL, PREDICTOR, QUALITIES, THRESHOLD, Profile
from support.programs import DEADLINE, assert_refused, hearth, hearth_json, parse_result, program
from support.tiny_model import Config, random_model, random_text
from support.tiny_tokenizer import encode

BUDGETS = {"balanced": 0.02, "fast": 0.08}
PROMPT = "Prompts run every neuron."
GREEDY = ("--raw", "-p", PROMPT, "-n", 8, "--temp", 0, "--ignore-eos", "--json")
LITTLE = ("--tokens", 256, "--device", "host")


@pytest.fixture
def swiglu(prepared):
    return prepared("swiglu")


@pytest.fixture
def cached(swiglu, tmp_path):
    """The path of that model's profile in the cache."""
    hearth_json("prepare", swiglu.path, *swiglu.options)
    (path,) = (tmp_path / "cache/profiles").iterdir()
    return path


@pytest.fixture
def fine_tune(swiglu, tmp_path):
    name = "model.layers.1.mlp.up_proj.weight"
    up = swiglu.model.weights[name].copy()
    up[137, 41] += 0.01
    return write_gguf(tmp_path / "fine-tune", swiglu.model.with_weights({name: up}))


def run(path, *options):
    return hearth("run", path, *GREEDY, *options)


def quality(path, *options):
    return parse_result(run(path, *options))["quality"]


def has_profile(path, *options):
    return run(path, "--quality", "balanced", *options).returncode == 0


@pytest.mark.parametrize("kind", MODELS)
def test_the_profile_is_as_specified_and_as_reported(prepared, kind):
    made = prepared(kind)
    keys, report, config = made.profile.keys, made.report, made.model.config
    assert (keys["general.type"], keys["hearth.version"]) == ("hearth-profile", 1)
    assert keys["hearth.fingerprint"] == report["fingerprint"]
    assert (keys["hearth.tokens"], keys["hearth.dense_positions"]) == (1024, 4)
    assert "hearth.quant" not in keys
    assert made.profile.by_layer("exact", "selector") == [ALL] * config.layers
    for name, budget in BUDGETS.items():
        assert 0 < keys[f"{name}.mean_kl"] == report[name]["mean_kl"] <= 0.85 * budget
    exact, balanced, fast = (report[name]["ffn_bytes_share"] for name in QUALITIES)
    assert 1 >= exact > balanced >= fast > 0
    assert balanced > fast or config.activation == "relu"  # There the least recall may limit both.
    for name in QUALITIES:
        selected, fired = (made.profile.tensors[f"{name}.blk.1.{x}"] for x in ("selected", "fired"))
        assert fired.size == config.neurons
        assert ((fired >= 0) & (fired <= selected) & (selected <= 1)).all()
    assert not made.profile_file.with_suffix(".work").exists()
    assert report["exact"]["speedup"] == 1
    assert all(
        report[name]["speedup"] * report[name]["decode_tokens_per_s"] > 0 for name in BUDGETS
    )


@pytest.mark.parametrize(("kind", "expected"), [("swiglu", "exact"), ("relu", "balanced")])
def test_only_predictors_make_a_lossy_quality_the_default(prepared, kind, expected):
    made = prepared(kind)
    plan = hearth_json("plan", made.path, "--profile", made.profile_file)
    assert (plan["quality"], plan["profiled"]) == (expected, True)
    assert quality(made.path, "--profile", made.profile_file) == expected
    assert made.report["default_quality"] == expected


def test_predictors_are_small_and_find_the_active_neurons(prepared):
    made, recalls = prepared("relu"), []
    model, profile = made.model, made.profile

    def measure(layer, x):
        found = profile.margins("fast", model, layer, x) > 0
        recalls.append(found[model.ffn(layer).values(x) > 0].mean())
        return True

    reference_logits(model, encode(random_text(100, seed=1))[:256], select=measure)
    *earlier, last = profile.by_layer("fast", "selector")
    assert earlier == [PREDICTOR] * (model.config.layers - 1)
    assert last != PREDICTOR
    assert min(profile.by_layer("fast", "recall")) >= 0.95
    # Thousands of neurons are active, so the same share is found on other text.
    assert recalls[:-1] == pytest.approx(profile.by_layer("fast", "recall")[:-1], abs=0.01)
    parameters = sum(values.size for values in model.weights.values())
    sizes = {name: values.size for name, values in profile.tensors.items() if "predictor" in name}
    share = sum(sizes.values()) / parameters
    assert share == pytest.approx(made.report["predictor_parameter_share"], rel=0.01)
    assert sum(sizes.values()) <= 0.1 * parameters
    types = (profile.types[f"blk.0.predictor_{part}.weight"] for part in ("reduce", "expand"))
    assert tuple(types) == ("Q8_0", "Q4_0")


RARE_TOKEN = encode("<|im_start|>")[0]


def with_rare_neuron(model):
    """The first layer's neuron 0 fires on RARE_TOKEN alone, and loudly."""
    weights = {name: values.copy() for name, values in model.weights.items()}
    weights.setdefault("lm_head.weight", model.weights["model.embed_tokens.weight"])
    model = model.with_weights(weights).with_config(tied=False)
    ffn, embedding = model.ffn(0), weights["model.embed_tokens.weight"]
    if ffn.gate is None:  # Only an input that points its way overcomes its bias.
        ffn.up[0] /= np.linalg.norm(ffn.up[0])
        ffn.up_bias[0] = -7
        embedding[RARE_TOKEN] = 30 * ffn.up[0]
    else:  # It reads an element that is otherwise zero.
        embedding[:, 0] = weights["model.layers.0.self_attn.o_proj.weight"][0] = 0
        ffn.gate[0] = ffn.up[0] = np.arange(model.config.width) == 0
        embedding[RARE_TOKEN, 0] = 5
    ffn.down[:, 0] *= 30
    return model


@pytest.mark.parametrize(
    ("kind", "selector"),
    [("swiglu", THRESHOLD), ("gelu", THRESHOLD), ("relu", PREDICTOR), ("gated-relu", PREDICTOR)],
)
def test_a_neuron_that_never_fired_in_calibration_can_be_selected(tmp_path, kind, selector):
    model = with_rare_neuron(MODELS[kind])
    made = Prepared(tmp_path, model)
    assert made.profile.by_layer("fast", "selector")[0] == selector
    assert made.profile.tensors["fast.blk.0.fired"].flat[0] < 0.005
    tokens = [*encode(PROMPT), RARE_TOKEN]
    steps = [[chunked(tokens)[0][0] | {"outputs": 1, "sparse": True}]]
    actual = hearth_logits(made.path, steps, profile=str(made.profile_file), quality="fast")
    others = np.arange(model.config.neurons) > 0
    without = reference_logits(model, tokens, select=lambda layer, _: others | (layer > 0))
    exact = reference_logits(model, tokens)[-1:]
    assert 5 * np.linalg.norm(actual - exact) < np.linalg.norm(actual - without[-1:])


def test_it_is_found_again_for_a_copy_but_not_for_a_fine_tune(swiglu, cached, fine_tune, tmp_path):
    assert cached.read_bytes() == swiglu.profile_file.read_bytes()
    assert has_profile(swiglu.path)
    copy = shutil.copy(swiglu.path, tmp_path / "copy")
    assert quality(copy, "--quality", "fast") == "fast"
    assert not has_profile(fine_tune)
    shutil.copy(fine_tune, copy)  # The remembered fingerprint is now out of date.
    assert not has_profile(copy)


def test_a_profile_of_another_model_is_refused(swiglu, fine_tune, prepared):
    for path in (fine_tune, prepared("gelu").path):
        assert_refused(run(path, "--profile", swiglu.profile_file), "another model")


@pytest.mark.parametrize("name", BUDGETS)
def test_a_sparse_quality_needs_a_profile(swiglu, name):
    assert_refused(run(swiglu.path, "--quality", name), "hearth prepare")


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def set_key(name, value):
    return lambda path: Profile.read(path).with_keys({name: value}).write(path)


def test_an_unusable_profile_is_passed_over_unless_it_was_asked_for(swiglu, cached):
    good = cached.read_bytes()
    faults = [
        (flip_a_bit, "damaged"),
        (lambda path: path.write_bytes(good[:-100]), "cut short"),
        (lambda path: path.write_bytes(b""), "cut short"),
        (set_key("hearth.version", 2), "version 2"),
        (set_key("hearth.fingerprint", "0" * 64), "another model"),
        (set_key("balanced.blk.0.selector", PREDICTOR), "balanced.blk.0.selector"),
        (set_key("balanced.blk.1.threshold", float("nan")), "balanced.blk.1.threshold"),
    ]
    for spoil, phrase in faults:
        cached.write_bytes(good)
        spoil(cached)
        assert_refused(run(swiglu.path, "--profile", cached), cached, phrase)
        done = run(swiglu.path)
        assert parse_result(done)["quality"] == "exact"
        assert any("warning" in line and phrase in line for line in done.stderr.splitlines())


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("", "too short"),
        (random_text(20), "too short"),
        ("a" * 5000, "repetitive"),
        (f"{random_text(15)}\n" * 300, "repetitive"),
    ],
    ids=["empty", "tiny", "one letter", "one line"],
)
def test_poor_calibration_text_is_refused(model_file, tmp_path, text, phrase):
    (tmp_path / "text").write_text(text)
    assert_refused(hearth("prepare", model_file, "--calibration", tmp_path / "text"), phrase)


@pytest.mark.parametrize("output", ["missing/profile", "file/profile", "."])
def test_an_output_that_cannot_be_written_fails_before_the_work(model_file, tmp_path, output):
    (tmp_path / "file").touch()
    # Starting this worker would fail in another way.
    done = hearth("prepare", model_file, "-o", tmp_path / output, "--gpu-worker", "false")
    assert_refused(done, tmp_path)


def test_if_missing_keeps_only_a_usable_profile(swiglu, cached):
    assert hearth_json("prepare", swiglu.path, *LITTLE, "--if-missing")["tokens"] == 1024
    assert cached.read_bytes() == swiglu.profile_file.read_bytes()
    flip_a_bit(cached)
    assert hearth_json("prepare", swiglu.path, *LITTLE, "--if-missing")["tokens"] < 1024
    assert has_profile(swiglu.path)


def test_each_quant_has_its_own_profile(swiglu, cached):
    borrowing = run(swiglu.path, "--quant", "q8_0", "--quality", "balanced")
    assert parse_result(borrowing)["quality"] == "balanced"
    assert "hearth prepare MODEL --quant q8_0" in borrowing.stderr
    hearth_json("prepare", swiglu.path, *LITTLE, "--quant", "q8_0", "--if-missing")
    (own,) = set(cached.parent.iterdir()) - {cached}
    assert Profile.read(own).keys["hearth.quant"] == 8
    assert cached.read_bytes() == swiglu.profile_file.read_bytes()
    assert "warning" not in run(swiglu.path, "--quant", "q8_0", "--quality", "fast").stderr


class Gate:
    """Counts a worker's answers, and holds back number `stop_at` until it is opened."""

    def __init__(self, stop_at=None):
        self.stop_at, self.answers = stop_at, 0
        self.reached, self.opened = threading.Event(), threading.Event()

    def __call__(self, output):
        self.answers += 1
        if self.answers == self.stop_at:
            self.reached.set()
            self.opened.wait(DEADLINE)
        return output


class Runs:
    """Of `prepare` on the model's own text, with a worker that lets them be stopped anywhere."""

    def __init__(self, sandbox, attach, path, folder):
        self.sandbox, self.attach, self.gates = sandbox, attach, []
        folder.mkdir()
        self.output = folder / "profile"
        self.command = ("prepare", path, *LITTLE, "--hot-fraction", 0.9, "-o", self.output)

    def through(self, gate):
        self.gates.append(gate)
        work = self.output.with_suffix(".work")  # It is gone when the qualities are timed.
        worker = NumpyWorker(spoil=lambda output: gate(output) if work.exists() else output)
        return (*self.command, "--cpu-worker", self.attach(worker))

    def complete(self, *options):
        """Returns how many answers it took."""
        hearth_json(*self.through(gate := Gate()), *options)
        assert list(self.output.parent.iterdir()) == [self.output]
        return gate.answers

    def stopped_at(self, answer, *options):
        gate = Gate(answer)
        process = self.sandbox.start(program("hearth"), *self.through(gate), *options)
        assert gate.reached.wait(DEADLINE)
        return process, gate

    def kill_at(self, answer, *options):
        process, gate = self.stopped_at(answer, *options)
        process.kill()
        process.wait()
        gate.opened.set()


@pytest.fixture
def runs(sandbox, attach, model_file, tmp_path):
    made = Runs(sandbox, attach, model_file, tmp_path / "output")
    yield made
    for gate in made.gates:
        gate.opened.set()


def test_a_killed_run_resumes_and_gives_the_same_profile(runs):
    answers = runs.complete()
    expected, remaining = runs.output.read_bytes(), []
    for answer in (1, answers // 4, answers // 2, answers * 3 // 4, answers):
        runs.output.unlink()
        runs.kill_at(answer)
        assert not runs.output.exists()
        remaining.append(runs.complete())
        assert runs.output.read_bytes() == expected
    assert remaining == sorted(remaining, reverse=True)
    assert remaining[-1] < answers / 2


def test_a_killed_run_of_other_settings_leaves_no_trace(runs, swiglu):
    answers = runs.complete()
    expected = runs.output.read_bytes()
    runs.kill_at(answers // 4, "--calibration", swiglu.text_file)
    assert runs.output.read_bytes() == expected
    assert (runs.output.with_suffix(".work") / "hearth-state").exists()
    assert runs.complete() == answers
    assert runs.output.read_bytes() == expected


def test_two_runs_at_once_give_one_valid_profile(runs, sandbox, model_file):
    first, gate = runs.stopped_at(10)
    second = sandbox.start(program("hearth"), *runs.command)
    second.wait_for_log("waiting for another")
    gate.opened.set()
    assert (first.wait(DEADLINE), second.wait(DEADLINE)) == (0, 0)
    assert list(runs.output.parent.iterdir()) == [runs.output]
    assert has_profile(model_file, "--profile", runs.output)


def test_the_simulator_observes_what_the_host_does(swiglu, simulator, tmp_path):
    small = Config(width=32, neurons=64, heads=1, kv_heads=1, head_width=32)
    path = write_gguf(tmp_path / "small", random_model(small))

    def magnitudes(*options):
        common = ("--calibration", swiglu.text_file, "--tokens", 256, "-o", tmp_path / "profile")
        hearth_json("prepare", path, *common, "--hot-fraction", 0.5, *options)
        return Profile.read(tmp_path / "profile").tensors["blk.1.magnitudes"]

    on_cuda = magnitudes(*simulator.options, "--device", "cuda")
    # Inputs are kept in 16 bits, and a product of two factors may be off by some such steps.
    np.testing.assert_allclose(on_cuda, magnitudes("--device", "host"), rtol=10 * 2**-11)


class NoNeurons:
    """A profile under which a token that selects gets no neuron at all."""

    def __init__(self, made, folder):
        self.model = made.model
        self.file = made.hand_made(THRESHOLD, threshold=1e30).write(folder / "no-neurons")

    def answer(self, first_sparse):
        def select(_layer, x):
            return np.arange(len(x))[:, None] < first_sparse

        return greedy_tokens(self.model, encode(PROMPT), 8, select)


@pytest.fixture
def no_neurons(swiglu, tmp_path):
    return NoNeurons(swiglu, tmp_path)


def test_prompts_are_dense_unless_asked(swiglu, no_neurons):
    answers = [
        parse_result(run(swiglu.path, "--profile", no_neurons.file, *options))["tokens"]
        for options in (["--sparse-prompt", "--quality", "fast"], ["--quality", "fast"], [])
    ]
    assert answers == [no_neurons.answer(first) for first in (4, len(encode(PROMPT)), np.inf)]
    assert answers[0] != answers[1] != answers[2]


def test_serve_uses_the_cached_profile(swiglu, cached, no_neurons, serve):
    shutil.copy(no_neurons.file, cached)
    answer = serve("--quality", "balanced", path=swiglu.path).generate(prompt=PROMPT, max_tokens=8)
    assert answer.token_ids == no_neurons.answer(len(encode(PROMPT)))


def test_bench_reads_less_at_each_quality(prepared):
    def bytes_read(kind, *options):
        made = prepared(kind)
        sizes = ("-p", 8, "-n", 32, "--profile", made.profile_file)
        return hearth_json("bench", made.path, *sizes, *options)["bytes_per_token"]

    exact, balanced, fast = (bytes_read("swiglu", "--quality", name) for name in QUALITIES)
    assert exact > balanced > fast
    no_skip, exact = bytes_read("relu", "--no-skip"), bytes_read("relu", "--quality", "exact")
    assert no_skip > exact > bytes_read("relu")


def test_predictors_apply_only_at_the_learned_positions_that_the_text_reached(prepared, tmp_path):
    made, output = prepared("relu"), tmp_path / "short"
    assert "hearth.fitted_positions" not in made.profile.keys
    done = hearth("prepare", made.path, "--calibration", made.text_file, *LITTLE, "-o", output)
    reached = Profile.read(output).keys["hearth.fitted_positions"]
    assert 128 <= reached < 256
    assert f"only position {reached}" in done.stderr
    assert re.search(r"balanced [\d.]+ times as fast, fast [\d.]+ times as fast\n$", done.stdout)

    def bytes_per_token(prompt, name):
        options = ("-p", prompt, "-n", 4, "--profile", output, "--quality", name)
        return hearth_json("bench", made.path, *options)["bytes_per_token"]

    assert bytes_per_token(reached - 4, "fast") < bytes_per_token(reached - 4, "exact")
    assert bytes_per_token(reached, "fast") == bytes_per_token(reached, "exact")
