"""The stock CPU worker, driven directly as docs/reference/worker-protocol.md describes."""

import functools
import math
import os
import time
from dataclasses import replace

import grpc
import numpy as np
import pytest

from support.forward_pass import linear_with_8_bit_inputs
from support.gguf_file import write_gguf
from support.processes import wait_until
from support.programs import DEADLINE, program
from support.protos import raises_status, worker
from support.stand_in_gateway import (
    BY_THRESHOLD,
    MAX_TOKENS,
    CommandError,
    GrpcGateway,
    SharedMemory,
    SharedMemoryGateway,
    describe_layers,
)
from support.tiny_model import GPT2, Config, random_model

WIDTH = 288
MODEL = random_model(Config(width=WIDTH, neurons=256))
UNGATED = random_model(replace(GPT2, width=WIDTH, neurons=256, head_width=WIDTH // 4))
# Whole groups in one layer, and scattered neurons in the other.
NEURONS = [[*range(32, 96), *range(160, 256)], list(range(1, 256, 3))]
BYTES_PER_WEIGHT = {"F32": 4, "F16": 2, "BF16": 2, "Q8_0": 34 / 32, "Q4_0": 18 / 32}
BOTH_LINKS = pytest.mark.parametrize("gateway", ["grpc", "shm"], indirect=True)
GRPC_ONLY = pytest.mark.parametrize("gateway", ["grpc"], indirect=True)
SHM_ONLY = pytest.mark.parametrize("gateway", ["shm"], indirect=True)


@pytest.fixture
def gateway(request, sandbox):
    address = f"unix:{sandbox.folder}/worker"
    memory = SharedMemory()
    variables = {
        "HEARTH_WORKER_ADDRESS": address,
        "HEARTH_SHM_FD": str(memory.fd),
        "HEARTH_LIFELINE_FD": "0",
    }
    process = sandbox.start(
        program("hearth-cpu-worker"), env=os.environ | variables, pass_fds=[memory.fd]
    )
    os.close(memory.fd)
    wait_until((sandbox.folder / "worker").exists, "the worker to listen")
    shared = request.param == "shm"
    stand_in = SharedMemoryGateway(address, memory) if shared else GrpcGateway(address)
    stand_in.process = process
    yield stand_in
    stand_in.channel.close()


@pytest.fixture
def layers(tmp_path):
    def describe(weight_type="F32", activation="silu"):
        path = write_gguf(tmp_path / "model.gguf", MODEL, weight_type)
        return describe_layers(path, NEURONS, activation)

    return describe


def inputs(tokens):
    return np.random.default_rng(tokens).standard_normal((tokens, WIDTH), np.float32)


@functools.cache
def stored_ffn(layer, weight_type):
    return MODEL.stored_as(weight_type).ffn(layer)


def assert_right(answer, layer, selections, weight_type="F32", activation="silu"):
    ffn = stored_ffn(layer, weight_type)._replace(activation=activation)
    chosen = np.zeros((len(selections), len(ffn.up)), bool)
    for token, selection in enumerate(selections):
        chosen[token, np.array(NEURONS[layer])[slice(None) if selection is None else selection]] = 1
    assert answer.neurons_run == chosen.sum()
    for x, mask, output in zip(inputs(len(selections)), chosen, answer.output, strict=True):
        expected = ffn.output(x[None], mask)
        if weight_type.startswith("Q"):  # Activations are rounded: see kl_bound in test_logits.py.
            rounded = ffn.output(x[None].astype(np.float64), mask, linear_with_8_bit_inputs)
            bound = 3 * np.linalg.norm(rounded - expected)
        else:
            bound = 1e-5 * np.linalg.norm(expected)
        assert np.linalg.norm(output - expected) <= bound


@GRPC_ONLY
def test_it_describes_itself_and_exits_with_its_lifeline(gateway):
    assert gateway.description.protocol_version == 1
    assert worker.CAPABILITY_SHARED_MEMORY in gateway.description.capabilities
    gateway.process.communicate(timeout=DEADLINE)
    assert gateway.process.returncode == 0


@BOTH_LINKS
@pytest.mark.parametrize("activation", ["silu", "relu"])
@pytest.mark.parametrize("weight_type", BYTES_PER_WEIGHT)
def test_selections_match_numpy(gateway, layers, weight_type, activation):
    gateway.load(layers(weight_type, activation))
    for layer, neurons in enumerate(NEURONS):
        some, others = list(range(0, len(neurons), 2)), list(range(5, len(neurons), 3))
        for selections in ([None], [some], [[]], [some, None, [], others], [None] * MAX_TOKENS):
            answer = gateway.run(layer, inputs(len(selections)), selections)
            assert_right(answer, layer, selections, weight_type, activation)


@BOTH_LINKS
@pytest.mark.parametrize("weight_type", BYTES_PER_WEIGHT)
def test_only_selected_neurons_are_read(gateway, layers, weight_type):
    def bytes_read(selection):
        return gateway.run(0, inputs(1), [selection], no_skip=True).bytes_read

    gateway.load(layers(weight_type))
    row_bytes = WIDTH * BYTES_PER_WEIGHT[weight_type]
    neuron_bytes = 2 * 16 * math.ceil(row_bytes / 16) + row_bytes  # Gate and up rows are padded.
    assert bytes_read([]) == 0
    assert bytes_read(None) == len(NEURONS[0]) * neuron_bytes
    assert bytes_read(list(range(32, 64))) == 32 * neuron_bytes
    # A lone neuron of a quantized model also needs its group's scales.
    assert neuron_bytes <= bytes_read([70]) <= neuron_bytes + 2 * WIDTH


@BOTH_LINKS
def test_relu_skips_silent_neurons_unless_told_not_to(gateway, layers):
    gateway.load(layers("F32", "relu"))
    skipping, thorough = (gateway.run(0, inputs(1), [None], no_skip=flag) for flag in (False, True))
    gate = stored_ffn(0, "F32").gate[NEURONS[0]]
    silent = np.count_nonzero(gate @ inputs(1)[0] <= 0)
    assert thorough.bytes_read - skipping.bytes_read == silent * 2 * WIDTH * 4 > 0
    assert skipping.output.tobytes() == thorough.output.tobytes()


class Thresholded:
    """The scattered layer, with random weights for its threshold."""

    def __init__(self, gateway, folder, model, activation, up_leads):
        self.ffn = model.ffn(1)._replace(activation=activation).only(NEURONS[1])
        lead, down = np.random.default_rng(0).uniform(0.5, 2, (2, len(NEURONS[1]))).astype("f4")
        self.rule = (up_leads, [] if self.ffn.gate is None else lead / 2, down)
        layers = describe_layers(write_gguf(folder / "model.gguf", model), NEURONS, activation)
        fields = zip(("up_leads", "lead_weights", "down_weights"), self.rule, strict=True)
        layers[1].thresholding.CopyFrom(worker.Thresholding(**dict(fields)))
        gateway.load(layers)

    def threshold_and_mask(self, x):
        """The threshold lies in a wide gap between sizes, so that no rounding can cross it."""
        sizes = self.ffn.weighted_sizes(x, *self.rule)
        middle = np.sort(sizes[sizes > 0])[np.count_nonzero(sizes) // 2 :][:16]
        below = np.diff(middle).argmax()
        threshold = middle[below : below + 2].mean()
        return threshold, sizes >= threshold


@pytest.fixture(
    params=[
        pytest.param((MODEL, "silu", False), id="gate leads"),
        pytest.param((MODEL, "silu", True), id="up leads"),
        pytest.param((MODEL, "relu", False), id="gated relu"),
        pytest.param((UNGATED, "gelu_tanh", False), id="gelu"),
        pytest.param((UNGATED, "relu", False), id="relu"),
    ]
)
def thresholded(request, gateway, tmp_path):
    return Thresholded(gateway, tmp_path, *request.param)


@BOTH_LINKS
def test_thresholds_match_numpy(gateway, thresholded):
    ffn, some = thresholded.ffn, list(range(0, len(NEURONS[1]), 2))
    mixed = [some, BY_THRESHOLD, None]
    for selections in ([BY_THRESHOLD], mixed, mixed * 4, [BY_THRESHOLD] * MAX_TOKENS):
        x = inputs(len(selections))
        threshold, chosen = thresholded.threshold_and_mask(x)
        for row, selection in zip(chosen, selections, strict=True):
            if selection is not BY_THRESHOLD:
                row[:] = selection is None
                row[some] = True
        answer = gateway.run(1, x, selections, threshold=threshold)
        expected = ffn.output(x, chosen)
        assert np.linalg.norm(answer.output - expected) <= 1e-5 * np.linalg.norm(expected)
        assert answer.neurons_run == sum(len(some if s is some else ffn.up) for s in selections)
        assert answer.neurons_fired == np.count_nonzero(ffn.values(x) * chosen)


@BOTH_LINKS
def test_a_threshold_reads_only_the_rows_that_it_needs(gateway, thresholded):
    ffn, x, (up_leads, lead_weights, _) = thresholded.ffn, inputs(1), thresholded.rule
    threshold, chosen = thresholded.threshold_and_mask(x)
    rows = len(ffn.up) + chosen.sum()
    if ffn.gate is not None:
        rows += (np.abs(ffn.factors(x)[int(up_leads)]) * lead_weights >= threshold).sum()
    assert gateway.run(1, x, [BY_THRESHOLD], threshold=threshold).bytes_read == rows * WIDTH * 4


@BOTH_LINKS
def test_a_threshold_does_not_hide_a_nan(gateway, tmp_path):
    Thresholded(gateway, tmp_path, MODEL, "silu", up_leads=False)
    answer = gateway.run(1, inputs(1) * np.nan, [BY_THRESHOLD], threshold=1)
    assert np.isnan(answer.output).all()


@BOTH_LINKS
@pytest.mark.parametrize(
    ("layer", "selections", "phrase"),
    [
        pytest.param(2, [None], "layer", id="layer out of range"),
        pytest.param(0, [[len(NEURONS[0])]], "out of range", id="index out of range"),
        pytest.param(0, [[0xFFFF_FFFF]], "out of range", id="largest index"),
        pytest.param(0, [[5, 4]], "ascend", id="descending"),
        pytest.param(0, [[4, 4]], "ascend", id="repeated"),
        pytest.param(0, [list(range(300))], "out of range|300 neurons", id="list too long"),
        pytest.param(0, [BY_THRESHOLD], "threshold", id="no thresholding"),
    ],
)
def test_a_bad_command_is_refused(gateway, layers, layer, selections, phrase):
    gateway.load(layers())
    with pytest.raises((grpc.RpcError, CommandError), match=phrase):
        gateway.run(layer, inputs(len(selections)), selections)
    assert gateway.process.poll() is None


@GRPC_ONLY
def test_bad_requests_leave_the_worker_usable(gateway, layers):
    with raises_status("INVALID_ARGUMENT", "Load"):
        gateway.run(0, inputs(1), [None])
    gateway.load(layers())
    for wrong_size in (inputs(0), inputs(2), inputs(1)[:, :-1], inputs(1).view(np.uint8)[:, :-1]):
        with raises_status("INVALID_ARGUMENT"):
            gateway.run(0, wrong_size, [None])
    with pytest.raises(grpc.RpcError, match="another gateway"):
        gateway.run(0, inputs(1), [None], session=1)
    assert_right(gateway.run(0, inputs(1), [None]), 0, [None])


@GRPC_ONLY
def test_bad_loads_leave_the_worker_usable(gateway, layers):
    good = layers()
    changes = [
        {"activation": 99},
        {"neurons": [256]},
        {"neurons": [0]},
        {"thresholding": {"lead_weights": [1], "down_weights": [1]}},
        {"up": {"column_stride": 2**63}},
        {"gate": {"type": 16, "load_as": 16}},
        {"gate": {"load_as": 12}},
        {"gate": {"load_as": 3}},
        {"gate": {"rows": 224}},
        {"up": {"columns": WIDTH - 1}},
        {"up": {"offset": good[1].up.file_size - 64}},
        {"down": {"offset": 2**64 - 64}},
        {"down": {"file_size": 1}},
        {"down": {"file_modified_ns": 1}},
        {"down": {"path": good[1].down.path + b".missing"}},
    ]
    for change in changes:
        spoilt = worker.FfnLayer()
        spoilt.CopyFrom(good[1])
        spoilt.MergeFrom(worker.FfnLayer(**change))  # Appends to `neurons`.
        with raises_status("INVALID_ARGUMENT"):
            gateway.load([good[0], spoilt])
    gateway.load(good)
    assert_right(gateway.run(1, inputs(1), [None]), 1, [None])


@SHM_ONLY
@pytest.mark.parametrize("poll", [False, True], ids=["woken", "polled"])
def test_a_step_follows_its_fences(gateway, layers, poll):
    gateway.load(layers())
    gateway.ring([gateway.command(i, i, 2, flags=gateway.POLL * poll) for i in (0, 1)])
    for index in (0, 1):
        progress = gateway.mailbox(gateway.PROGRESS)
        time.sleep(0.05)  # Time for a worker that did not wait to show it.
        assert not gateway.signalled(index)
        assert gateway.mailbox(gateway.DONE) == 0
        gateway.feed(index, inputs(2), [None, [1, 2]], wake=not poll)
        assert_right(gateway.collect(index, (2, WIDTH)), index, [None, [1, 2]])
    gateway.finish()
    assert gateway.mailbox(gateway.PROGRESS) != progress


@SHM_ONLY
@pytest.mark.parametrize(
    "fault",
    [{"operation": 99}, {"tokens": MAX_TOKENS + 1}, {"wait": 1 << 40}, {"wait": 2}],
    ids=str,
)
def test_after_an_error_the_remaining_fences_are_set(gateway, layers, fault):
    gateway.load(layers())
    bad = gateway.command(0, **{"layer": 0, "tokens": 1} | fault)
    gateway.ring([bad, gateway.command(1, 1, 1)])
    gateway.feed(0, inputs(1), [None])
    with pytest.raises(CommandError, match=r"\w+"):
        gateway.finish()
    assert gateway.signalled(0)
    assert gateway.signalled(1)


@SHM_ONLY
def test_a_load_over_grpc_may_come_before_the_one_for_shared_memory(gateway, layers):
    GrpcGateway.load(gateway, layers("Q8_0")[:1])
    assert_right(GrpcGateway.run(gateway, 0, inputs(1), [None]), 0, [None], "Q8_0")
    gateway.load(layers())
    assert_right(gateway.run(0, inputs(1), [None]), 0, [None])
    with raises_status("FAILED_PRECONDITION"):
        gateway.load(layers())


@SHM_ONLY
def test_a_layout_beyond_the_memory_is_refused(gateway, layers):
    good, size = layers(), gateway.memory.size
    changes = [{"mailbox": size}, {"input": size - 64}, {"output": 2**64 - 64}, {"results": 4}]
    for change in (*changes, {"list_capacity": 2**60}):
        with pytest.raises(grpc.RpcError, match="shared memory"):
            gateway.load(good, **change)
    gateway.load(good)
    assert_right(gateway.run(0, inputs(1), [None]), 0, [None])
