"""A CPU worker after docs/reference/worker-protocol.md. It needs numpy, grpcio and grpcio-tools."""

import contextlib
import math
import os
import sys
import threading
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc  # type: ignore[import-untyped]
import numpy as np
from numpy.typing import NDArray

sys.path.append(str(Path(__file__).resolve().parents[2] / "proto"))  # Or put it in PYTHONPATH.
pb, pb_grpc = grpc.protos_and_services("hearth/v1/cpu_worker.proto")

Floats = NDArray[np.float32]
Ffn = dict[str, Floats]  # By part.
PARTS = ("gate", "up", "down", "up_bias", "gate_bias")
erf = np.vectorize(math.erf, otypes=[np.float32])
ACTIVATIONS: dict[int, Any] = {
    pb.ACTIVATION_SILU: lambda x, _: x * (1 + np.tanh(x / 2)) / 2,
    pb.ACTIVATION_RELU: lambda x, _: np.maximum(x, 0),
    pb.ACTIVATION_DRELU: lambda x, _: np.maximum(x, 0),
    pb.ACTIVATION_FATRELU: lambda x, cut: np.where(x < cut, 0, x),
    pb.ACTIVATION_GELU: lambda x, _: x * (1 + erf(x / 2**0.5)) / 2,
    pb.ACTIVATION_GELU_TANH: lambda x, _: x * (1 + np.tanh(0.79788456 * (x + 0.044715 * x**3))) / 2,
    pb.ACTIVATION_CLAMPED_SILU: lambda x, _: (g := np.minimum(x, 7)) * (1 + np.tanh(0.851 * g)) / 2,
}


def require(condition: Any, complaint: str) -> None:
    if not condition:
        raise ValueError(complaint)


def fetch(inputs: Iterator[Any], index: int, layer: Any, expert: int) -> Generator[Any, None, Ffn]:
    """Asks the gateway for a layer's FFN or one of its experts, with a row for each neuron."""
    source, ffn = layer.experts[expert] if layer.experts else layer, {}
    neurons = source.up.rows if layer.experts else len(layer.neurons)
    for part in (field.name for field, _ in source.ListFields() if field.name in PARTS):
        rows = ffn[part] = np.empty(
            (neurons, 1 if "bias" in part else source.up.columns), np.float32
        )
        while len(rows):
            wanted = {"part": f"PART_{part.upper()}", "first": neurons - len(rows)}
            yield pb.LoadProgress(fetch=pb.Fetch(layer=index, expert=expert, **wanted))
            chunk = next(inputs).chunk
            rows[: chunk.count] = np.frombuffer(chunk.floats, "<f4").reshape(chunk.count, -1)
            rows = rows[chunk.count :]
    return ffn


def positions(selection: Any, count: int) -> NDArray[np.int64]:
    listed = np.array(selection.neurons, np.int64)
    require((listed < count).all(), "a position is out of range")
    require((np.diff(listed) > 0).all(), "a list of positions must ascend")
    return listed


def run_experts(x: Floats, request: Any, layer: Any, experts: list[Ffn]) -> Any:
    output, neurons_run = np.zeros_like(x), 0
    for token, selection in enumerate(request.selections):
        require(selection.kind == selection.KIND_EXPERTS, "a token must list experts")
        for position, weight in zip(
            positions(selection, len(experts)), selection.weights, strict=True
        ):
            ffn, activate = experts[position], ACTIVATIONS[layer.activation]
            gate, up = (ffn[p] @ x[token] + np.ravel(ffn.get(f"{p}_bias", 0)) for p in PARTS[:2])
            if layer.activation == pb.ACTIVATION_CLAMPED_SILU:
                up = np.clip(up, -7, 7) + 1
            gate = activate(gate, layer.activation_threshold)
            output[token] += weight * ((gate * up) @ ffn["down"])
            neurons_run += len(gate)
    return pb.ColdResponse(
        output=output.tobytes(), neurons_run=neurons_run, neurons_fired=neurons_run
    )


def compute(request: Any, layer: Any, ffns: list[Ffn]) -> Any:
    weights = ffns[0]
    (neurons, width), tokens = weights["up"].shape, len(request.selections)
    require(0 < len(request.input) == 4 * tokens * width, "the input has the wrong size")
    x = np.frombuffer(request.input, "<f4").reshape(tokens, width)
    if layer.experts:
        return run_experts(x, request, layer, ffns)
    activate, cut = ACTIVATIONS[layer.activation], layer.activation_threshold
    up = x @ weights["up"].T + (weights["up_bias"].T if "up_bias" in weights else 0)
    if "gate" not in weights or layer.activation == pb.ACTIVATION_DRELU:
        up = activate(up, cut)
    gate = activate(x @ weights["gate"].T, cut) if "gate" in weights else None
    values, rule, neurons_run = up if gate is None else gate * up, layer.thresholding, 0
    for token, selection in enumerate(request.selections):
        require(0 <= selection.kind <= selection.KIND_THRESHOLD, "that is no kind for this layer")
        neurons_run += len(selection.neurons) if selection.kind == selection.KIND_LIST else neurons
        if selection.kind == selection.KIND_LIST:
            listed = positions(selection, neurons)
            values[token, np.isin(np.arange(neurons), listed, invert=True)] = 0
        elif selection.kind == selection.KIND_THRESHOLD:
            require(len(rule.down_weights) == neurons, "the layer has no weights for a threshold")
            small = abs(values[token]) * np.float32(rule.down_weights) < request.threshold
            if gate is not None:
                lead = (up if rule.up_leads else gate)[token]
                small |= abs(lead) * np.float32(rule.lead_weights) < request.threshold
            values[token, small] = 0
    output, fired = (values @ weights["down"]).astype("<f4"), np.count_nonzero(values)
    return pb.ColdResponse(output=output.tobytes(), neurons_run=neurons_run, neurons_fired=fired)


class Worker(pb_grpc.CpuWorkerServicer):  # type: ignore[misc, name-defined]
    def __init__(self) -> None:
        self.in_use = threading.Lock()
        self.session: int | None = None
        self.layers: list[tuple[Any, list[Ffn]]] = []

    @contextlib.contextmanager
    def call(self, context: Any) -> Iterator[None]:
        if not self.in_use.acquire(timeout=1):
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, "another gateway is using it")
        try:
            yield
        except ValueError as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        finally:
            self.in_use.release()

    def Describe(self, _request: Any, _context: Any) -> Any:
        offers = [pb.CAPABILITY_FETCH, pb.CAPABILITY_EXPERTS]
        return pb.DescribeResponse(protocol_version=1, name="numpy", capabilities=offers)

    def LoadAndFetch(self, inputs: Iterator[Any], context: Any) -> Iterator[Any]:
        with self.call(context):
            request, self.session, self.layers = next(inputs).request, None, []
            for index, layer in enumerate(request.layers):
                require(layer.activation in ACTIVATIONS, "an activation is unknown")
                self.layers.append((layer, []))
                for expert in range(max(len(layer.experts), 1)):
                    self.layers[index][1].append((yield from fetch(inputs, index, layer, expert)))
            self.session = request.session

    def Cold(self, requests: Iterator[Any], context: Any) -> Iterator[Any]:
        with self.call(context):
            for request in requests:
                require(request.session == self.session, "that is not the session of the last Load")
                require(request.layer < len(self.layers), "the layer is out of range")
                yield compute(request, *self.layers[request.layer])


if __name__ == "__main__":
    address = os.environ.get("HEARTH_WORKER_ADDRESS", "")
    if not address.startswith(("unix:", "127.0.0.1:")):  # It checks no token.
        sys.exit("set HEARTH_WORKER_ADDRESS to unix:PATH or 127.0.0.1:PORT")
    options = [("grpc.max_receive_message_length", -1), ("grpc.so_reuseport", 0)]
    server = grpc.server(ThreadPoolExecutor(4), options=options)
    pb_grpc.add_CpuWorkerServicer_to_server(Worker(), server)
    server.add_insecure_port(address)
    server.start()
    if "HEARTH_LIFELINE_FD" in os.environ:
        os.read(int(os.environ["HEARTH_LIFELINE_FD"]), 1)
        server.stop(0)
    server.wait_for_termination()
