"""Files whose headers are sound and whose weights are not, or are no longer the same."""

import os
import shutil
import signal

import gguf
import numpy as np
import pytest

from support.architectures import GEMMA3
from support.gguf_file import write_gguf
from support.model_folder import write_folder
from support.numpy_worker import NumpyWorker
from support.processes import wait_until
from support.programs import DEADLINE, assert_refused, hearth, hearth_json
from support.protos import raises_status
from support.random_blocks import SCALES, blocks_like, scale_bytes
from support.tiny_model import GPT2, Config, random_model

BRIEF = ("--raw", "-p", "Hello", "-n", 1)
WIDE = Config(layers=1, width=256, neurons=64)
VALUES = "model.layers.0.self_attn.v_proj.weight"
UP = "model.layers.1.mlp.up_proj.weight"


def run(path, *options):
    return hearth("run", path, *BRIEF, *options)


def with_last(model, name, value):
    weights = model.weights[name].copy()
    weights.flat[-1] = value
    return model.with_weights({name: weights})


@pytest.mark.parametrize(
    ("write", "weight_type", "name", "value", "phrase"),
    [
        (write_gguf, "F32", VALUES, np.inf, "blk.0.attn_v.weight"),
        (write_gguf, "F16", "model.embed_tokens.weight", np.nan, "token_embd.weight"),
        (write_gguf, "F32", "model.layers.1.input_layernorm.weight", -np.inf, "blk.1.attn_norm"),
        (write_folder, "BF16", VALUES, -np.inf, VALUES),
    ],
)
def test_a_weight_that_is_not_finite(model, tmp_path, write, weight_type, name, value, phrase):
    path = write(tmp_path / "model", with_last(model, name, value), weight_type)
    assert_refused(run(path), "not finite", phrase)


@pytest.mark.parametrize("type_name", SCALES)
def test_a_factor_of_a_block_that_is_not_finite(tmp_path, type_name):
    model = random_model(WIDE)
    blocks = blocks_like(np.random.default_rng(0), type_name, model.weights[VALUES])
    scale_bytes(blocks, type_name).view("<f2")[-1, -1, -1] = np.inf
    if type_name == "MXFP4":
        blocks[-1, -17] = 255
    types = {"blk.0.attn_v.weight": type_name}
    path = write_gguf(tmp_path / "model", model.with_weights({VALUES: blocks}), types=types)
    assert_refused(run(path), "not finite", *types)


def test_an_infinite_weight_is_refused_on_cuda_too(model, tmp_path, simulator):
    path = write_gguf(tmp_path / "model", with_last(model, VALUES, np.inf))
    assert_refused(run(path, "--device", "cuda", "-c", 64, *simulator.options), "not finite")


@pytest.mark.parametrize(("hot", "own_worker"), [(1, False), (0, False), (0, True)])
def test_a_nan_in_a_neuron_is_refused_wherever_it_lies(model, tmp_path, attach, hot, own_worker):
    path = write_gguf(tmp_path / "model", with_last(model, UP, np.nan))
    worker = ("--cpu-worker", attach(NumpyWorker())) if own_worker else ()
    assert_refused(run(path, "--hot-fraction", hot, *worker), "not finite", "ffn_up")


@pytest.mark.parametrize("link", ["shm", "grpc"])
def test_a_cold_neuron_that_overflows_fails_requests_and_no_worker(serve, model, tmp_path, link):
    huge = {name: model.weights[name] * 1e30 for name in (UP, UP.replace("up_", "gate_"))}
    server = serve("--transport", link, path=write_gguf(tmp_path / "m", model.with_weights(huge)))
    for _ in range(2):
        with raises_status("INTERNAL", "not a number"):
            server.generate(prompt="a", max_tokens=1)
    assert server.stats().worker_restarts == 0


def zero(path, start, end=None):
    data = np.fromfile(path, np.uint8)
    data[start:end] = 0
    data.tofile(path)


@pytest.mark.parametrize("weight_type", ["F32", "Q4_0"])
@pytest.mark.parametrize("lost", [0.7, 0.01, 0.0005])
def test_a_gguf_that_ends_in_zeros(model, tmp_path, weight_type, lost):
    path = write_gguf(tmp_path / "model", model, weight_type)
    zero(path, -int(path.stat().st_size * lost))
    assert_refused(run(path), "ends in zeros", "download it again")


@pytest.mark.parametrize("rows", [0, 10])
def test_zeros_that_start_with_a_row_of_the_head(model, tmp_path, rows):
    path = write_gguf(tmp_path / "model", model)
    zero(path, gguf.GGUFReader(path).tensors[-1].data_offset + rows * 4 * model.config.width)
    assert_refused(run(path), "ends in zeros", "output.weight")


def test_one_of_several_files_that_ends_in_zeros(model, tmp_path):
    first = write_gguf(tmp_path / "model.gguf", model, split_max_tensors=8)
    folder = write_folder(tmp_path / "folder", model, "BF16", shards=3)
    parts = {first: "model-00002-of-00003.gguf", folder: "folder/model-00002-of-00003.safetensors"}
    for path, part in parts.items():
        zero(tmp_path / part, -4096)
        assert_refused(run(path), part, "ends in zeros")


def test_a_piece_that_a_download_in_parallel_left_out(model, tmp_path):
    path = write_gguf(tmp_path / "model", model)
    zero(path, 3 << 17, 5 << 17)
    assert_refused(run(path), "holds zeros")


def pruned(weights):
    return np.where(np.abs(weights) < np.quantile(np.abs(weights), 0.9), 0, weights)


def padded(rows, columns):
    def pad(weights):
        kept = weights[: len(weights) - rows, : weights.shape[1] - columns]
        return np.pad(kept, ((0, rows), (0, columns)))

    return pad


@pytest.mark.parametrize(
    ("config", "name", "change"),
    [
        (Config(), "model.layers.1.mlp.down_proj.weight", np.zeros_like),
        (Config(), "model.layers.1.mlp.down_proj.weight", padded(0, 32)),
        (Config(), "model.layers.1.mlp.down_proj.weight", pruned),
        (Config(), "lm_head.weight", padded(64, 0)),
        (GPT2, "model.norm.bias", np.zeros_like),
        (GEMMA3, "model.norm.weight", np.ones_like),  # It is stored less 1.
    ],
)
def test_zeros_that_a_sound_model_may_end_in(tmp_path, config, name, change):
    model = random_model(config)
    model = model.with_weights({name: change(model.weights[name])})
    folder = write_folder(tmp_path / "model", model, shards=len(model.weights))  # Each ends one.
    assert run(folder).returncode == 0


def rename_over(source, path):
    source.replace(path)


def write_in_place(source, path):
    with path.open("r+b") as file:
        file.write(source.read_bytes())


def swap(path, source, how):
    """The path gets the source's bytes, and keeps its size and time."""
    before = path.stat()
    how(source, path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


@pytest.mark.parametrize("how", [rename_over, write_in_place])
def test_other_weights_of_the_same_size_and_time_get_no_old_profile(prepared, tmp_path, how):
    original = prepared("swiglu")
    path, profile = tmp_path / "model", ("--profile", original.profile_file)
    shutil.copy(original.path, path)
    hearth_json("run", path, *BRIEF, *profile)
    path.chmod(0o600)
    hearth_json("run", path, *BRIEF, *profile)
    swap(path, write_gguf(tmp_path / "other", with_last(original.model, UP, 1)), how)
    assert_refused(run(path, *profile), "another model")


@pytest.mark.parametrize("how", [rename_over, write_in_place])
def test_a_restart_takes_the_same_weights_and_no_others(serve, sandbox, model, tmp_path, how):
    path = write_gguf(tmp_path / "model", model)
    server = serve(path=path)
    expected = server.generate(prompt="a", max_tokens=8).token_ids
    swap(path, write_gguf(tmp_path / "same", model), how)
    os.kill(sandbox.worker("CPU"), signal.SIGKILL)
    wait_until(lambda: server.stats().worker_restarts == 1, "new workers")
    assert server.generate(prompt="a", max_tokens=8).token_ids == expected
    swap(path, write_gguf(tmp_path / "other", with_last(model, UP, 1)), how)
    os.kill(sandbox.worker("CPU"), signal.SIGKILL)
    assert server.process.wait(DEADLINE) == 1
    assert "changed after it was opened" in server.process.log().splitlines()[-1]
