"""Weights that a worker fetches from the gateway, against the `gguf` package's decoding."""

import functools
import os

import gguf
import numpy as np
import pytest

from support.example_workers import start_attached
from support.gguf_file import write_gguf
from support.logits import assert_same_bits, chunked, hearth_logits
from support.model_folder import write_folder
from support.powerinfer_file import with_predictors, write_powerinfer
from support.programs import assert_failed, assert_refused, hearth, hearth_json
from support.protos import worker, worker_grpc
from support.random_blocks import FLOATS, SCALES, blocks_like, decode
from support.tiny_model import GPT2, OPT, Config, random_model, random_tokens

CHUNK_BYTES = 2 << 20
STEPS = chunked(random_tokens(9), 8)
PARTS = ("gate", "up", "down", "up_bias")


def every_type(folder):
    """A layer for each."""
    names, random = [*FLOATS, *SCALES], np.random.default_rng(0)
    source = random_model(Config(layers=len(names), width=256, neurons=512, heads=4, kv_heads=1))
    blocks, held, types = {}, {}, {}
    for layer, name in enumerate(names):
        for part in PARTS[:3]:
            key = f"model.layers.{layer}.mlp.{part}_proj.weight"
            kind, matrix = gguf.GGMLQuantizationType[name], source.weights[key]
            stored = blocks_like(random, name, matrix) if name in SCALES else None
            stored = gguf.quantize(matrix, kind).view(np.uint8) if stored is None else stored
            blocks[key], held[key] = stored, decode(stored, name)
            types[f"blk.{layer}.ffn_{part}.weight"] = name
    path = write_gguf(folder / "model", source.with_weights(blocks), types=types)
    return path, source.with_weights(held), {}


def powerinfer(folder):
    source = with_predictors(random_model(OPT), [32, 32])
    return folder / "model", write_powerinfer(folder / "model", source, "Q8_0", 0), {}


def in_folder(config, quant=None):
    def make(folder):
        source = random_model(config)
        held = source.stored_as(quant.upper()) if quant else source
        return write_folder(folder / "model", source), held, {"quant": quant} if quant else {}

    return make


# GPT-2's folder holds its matrices transposed.
FILES = {
    "every type": every_type,
    "powerinfer": powerinfer,
    "gpt2": in_folder(GPT2),
    "gpt2 --quant": in_folder(GPT2, "q4_0"),
    "several chunks": in_folder(Config(layers=1, neurons=8192)),
    "several chunks --quant": in_folder(Config(layers=1, neurons=8192), "q8_0"),
}


@pytest.fixture(scope="module", params=FILES)
def case(request, tmp_path_factory):
    return FILES[request.param](tmp_path_factory.mktemp("weights"))


def chunk_weights(chunk, tensor):
    """[row, column], as docs/reference/worker-protocol.md says."""

    def floats(data, rows=chunk.count):
        return np.frombuffer(data, "<f4").reshape(rows, -1)

    if chunk.HasField("floats"):
        return floats(chunk.floats)
    if chunk.HasField("blocks"):
        blocks = np.frombuffer(chunk.blocks, np.uint8).reshape(chunk.count, -1)
        return decode(blocks, gguf.GGMLQuantizationType(tensor.load_as).name)
    coded, scale_rows = chunk.coded, list(chunk.coded.scale_rows)

    def spread(data):
        return floats(data, max(scale_rows) + 1)[scale_rows].repeat(coded.columns_per_scale, 1)

    scaled = spread(coded.scales) * np.frombuffer(coded.codes, np.int8).reshape(chunk.count, -1)
    return scaled - spread(coded.minimums) if coded.minimums else scaled


class Collector(worker_grpc.CpuWorkerServicer):
    """Fetches every part in every format, and answers commands with zeros."""

    def __init__(self, spoil=None):
        self.spoil = spoil or {}
        self.found, self.chunks, self.layers = {}, [], []

    def Describe(self, _request, _context):
        return worker.DescribeResponse(protocol_version=1, capabilities=["CAPABILITY_FETCH"])

    def fetch(self, inputs, index, part, form):
        layer, rows = self.layers[index], []
        tensor = getattr(layer, part)
        quantized = gguf.GGMLQuantizationType(tensor.type).name not in FLOATS
        across = form == "BLOCKS" and part == "down" and not (tensor.column_stride and quantized)
        while (first := sum(map(len, rows))) < (tensor.rows if across else len(layer.neurons)):
            names = {"part": f"PART_{part.upper()}", "format": f"FORMAT_{form}"}
            yield worker.LoadProgress(fetch={"layer": index, "first": first} | names | self.spoil)
            chunk = next(inputs).chunk
            self.chunks.append(
                (form, tensor.load_as, chunk.WhichOneof("weights"), chunk.ByteSize())
            )
            rows.append(chunk_weights(chunk, tensor))
        matrix = np.concatenate(rows)
        self.found[index, part, form] = matrix.T[list(layer.neurons)] if across else matrix

    def LoadAndFetch(self, inputs, _context):
        self.layers = next(inputs).request.layers
        for index, layer in enumerate(self.layers):
            for part in filter(layer.HasField, PARTS):
                for form in ("FLOATS", "CODES", "BLOCKS"):
                    yield from self.fetch(inputs, index, part, form)

    def Cold(self, requests, _context):
        return (worker.ColdResponse(output=bytes(len(request.input))) for request in requests)


def test_each_format_gives_the_files_weights_bit_for_bit(case, attach):
    (path, model, options), collector = case, Collector()
    hearth_logits(path, STEPS, hot_fraction=0.3, cpu_workers=[attach(collector)], **options)
    assert len(collector.found) == model.config.layers * 3 * 3
    for (layer, part, _), actual in collector.found.items():
        matrix = np.atleast_2d(getattr(model.ffn(layer), part))
        by_neuron = matrix.T if part in ("down", "up_bias") else matrix
        assert_same_bits(actual, by_neuron[list(collector.layers[layer].neurons)])
    for form, weight_type, kind, size in collector.chunks:
        assert size < CHUNK_BYTES + 64
        if gguf.GGMLQuantizationType(weight_type).name in SCALES:
            assert kind == {"FLOATS": "floats", "CODES": "coded", "BLOCKS": "blocks"}[form]
    assert (len(collector.chunks) > len(collector.found)) == (model.config.neurons == 8192)


def test_the_stock_worker_gives_the_same_bits_without_the_file(case, sandbox, monkeypatch):
    path, _, options = case
    process, address = start_attached(sandbox, "stock", cwd=sandbox.folder)
    logits = functools.partial(hearth_logits, steps=STEPS, hot_fraction=0.3, **options)
    expected = logits(path, cpu_workers=[address])
    assert "fetching" not in process.log()
    monkeypatch.chdir(path.parent)  # So this path leads to the model for all but that worker.
    assert_same_bits(logits(f"/proc/self/cwd/{path.name}", cpu_workers=[address]), expected)
    assert "fetching the weights" in process.log()


def test_a_model_with_no_file_can_be_fetched(attach):
    collector = Collector()
    options = ("-p", 2, "-n", 1, "--hot-fraction", 0.5, "--cpu-worker", attach(collector))
    hearth_json("bench", "--synthetic", "tiny", *options)
    assert collector.found
    for (layer, part, _), actual in collector.found.items():
        assert actual.std() > 0
        assert_same_bits(actual, collector.found[layer, part, "BLOCKS"])


@pytest.mark.parametrize(
    ("fault", "phrase"),
    [
        ({"layer": 2}, "2 layers"),
        ({"part": "PART_UP_BIAS"}, "no part 4"),
        ({"part": 99}, "no part 99"),
        ({"format": 99}, "no format 99"),
        ({"first": 288}, "288 rows"),
    ],
    ids=str,
)
def test_a_fetch_of_what_is_not_there_is_the_workers_fault(model_file, attach, fault, phrase):
    done = hearth("run", model_file, "-p", "a", "--cpu-worker", attach(Collector(fault)))
    assert_failed(done, "the CPU worker asked for", phrase)


def test_a_file_that_changes_during_a_fetch_is_refused(model, tmp_path, attach):
    class Meddler(Collector):
        def LoadAndFetch(self, inputs, context):
            os.utime(path, (1, 1))
            return super().LoadAndFetch(inputs, context)

    path = write_gguf(tmp_path / "model", model)
    done = hearth("run", path, "-p", "a", "--cpu-worker", attach(Meddler()))
    assert_refused(done, "changed after it was opened")
