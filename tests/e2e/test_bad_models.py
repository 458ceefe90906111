"""Whatever is wrong with a model gets one line that names it, and exit code 2."""

import contextlib
import json
import math
import os
import struct

import gguf
import numpy as np
import pytest

from support.architectures import FALCON, GEMMA3
from support.gguf_file import add_config, add_tokenizer, gguf_tensors, write_gguf
from support.model_folder import write_folder
from support.programs import assert_refused, hearth
from support.tiny_model import GPT2, Config, random_model

LFS_POINTER = (
    b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 386404992\n"
)


def run(path, *options):
    """By a relative name, since pytest's folder holds the test's name, and so the phrase sought."""
    with contextlib.chdir(path.parent):
        return hearth("run", path.name, "-p", "Hello", "-n", 1, *options)


@pytest.mark.parametrize(
    "command", [["run"], ["bench"], ["serve", "--grpc", "127.0.0.1:0", "--http", "off"]]
)
def test_a_mistyped_path_is_not_a_hub_name(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    assert_refused(hearth(*command, "models/x.gguf"), "models/x.gguf", "no such file")


@pytest.mark.parametrize(
    ("damage", "phrase"),
    [
        pytest.param(lambda data: data[:-1], "truncated", id="one byte short"),
        pytest.param(lambda data: data[:2000], "truncated", id="cut in the header"),
        pytest.param(lambda data: data[:6], "truncated", id="cut in the version"),
        pytest.param(lambda _: b"", "empty", id="empty"),
        pytest.param(lambda _: b"<!DOCTYPE html>\n<html>Log in</html>\n", "web page", id="HTML"),
        pytest.param(lambda _: LFS_POINTER, "LFS", id="LFS pointer"),
        pytest.param(lambda data: b"\x7fELF" + data[4:], "not a GGUF", id="other magic"),
        pytest.param(lambda data: b"GGUF\x63" + data[5:], "version", id="version 99"),
    ],
)
def test_a_damaged_gguf(model_file, tmp_path, damage, phrase):
    path = tmp_path / "model.gguf"
    path.write_bytes(damage(model_file.read_bytes()))
    assert_refused(run(path), path.name, phrase)


def overwrite(data, after, skip, number):
    start = data.index(after) + len(after) + skip
    return data[:start] + struct.pack("<Q", number) + data[start + 8 :]


# Were any of these believed, the allocation would fail, which is not exit code 2.
@pytest.mark.parametrize("claim", [1 << 44, (1 << 64) - 1])
@pytest.mark.parametrize(
    ("after", "skip"),
    [
        pytest.param(b"GGUF", 4, id="tensors"),
        pytest.param(b"GGUF", 12, id="keys"),
        pytest.param(b"general.architecture", 4, id="bytes of a string"),
        pytest.param(b"tokenizer.ggml.tokens", 8, id="strings"),
        pytest.param(b"tokenizer.ggml.token_type", 8, id="numbers"),
        pytest.param(b"token_embd.weight", 12, id="rows"),
        pytest.param(b"blk.0.ffn_up.weight", 24, id="offset"),
    ],
)
def test_a_header_that_claims_too_much(model_file, tmp_path, after, skip, claim):
    path = tmp_path / "model.gguf"
    path.write_bytes(overwrite(model_file.read_bytes(), after, skip, claim))
    assert_refused(run(path), path.name)


def write_oversized(path):
    """A whole model of over twice the RAM, whose weights are a hole that takes no disk."""
    tiny = random_model(Config(layers=1, width=32, neurons=64, heads=1, kv_heads=1, head_width=32))
    ram, layers, width = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), 128, 1024
    neurons = gguf.GGUFWriter.ggml_pad(2 * ram // (layers * 3 * width * 4), 256)
    huge = tiny.with_config(layers=layers, width=width, neurons=neurons, heads=32, kv_heads=32)
    writer, size = gguf.GGUFWriter(path, "llama"), 0
    add_config(writer, huge.config)
    add_tokenizer(writer, huge.config.end_token)
    for name, values in gguf_tensors(tiny).items():
        shape = [{32: width, 64: neurons}.get(extent, extent) for extent in values.shape]
        for own in dict.fromkeys(name.replace("blk.0", f"blk.{i}") for i in range(layers)):
            writer.add_tensor_info(own, shape, values.dtype, 4 * math.prod(shape))
            size += 4 * math.prod(shape)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    os.truncate(path, writer.ggml_pad(path.stat().st_size, writer.data_alignment) + size)
    return path


@pytest.mark.parametrize("device", ["host", "cuda"])
def test_a_model_larger_than_memory(tmp_path, simulator, device):
    path = write_oversized(tmp_path / "model.gguf")
    done = run(path, "--device", device, "-c", 64, *simulator.options)
    assert_refused(done, " RAM", *(["VRAM"] if device == "cuda" else []))
    path.unlink()


def test_each_fault_has_its_own_message(model, model_file, tmp_path):
    data, path = model_file.read_bytes(), tmp_path / "model.gguf"
    contents = [data[:-1], b"<html></html>", LFS_POINTER, overwrite(data, b"GGUF", 4, 1 << 44)]
    contents.append(write_gguf(path, model.with_config(neurons=320)).read_bytes())
    messages = set()
    for content in contents:
        path.write_bytes(content)
        done = run(path)
        assert_refused(done)
        messages.add("".join(letter for letter in done.stderr if not letter.isdigit()))
    assert len(messages) == len(contents)


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda path: path.unlink(), id="missing"),
        pytest.param(lambda path: path.write_bytes(path.read_bytes()[:-1]), id="one byte short"),
        pytest.param(lambda path: path.write_bytes(LFS_POINTER), id="LFS pointer"),
    ],
)
def test_a_split_gguf_with_a_damaged_part(model, tmp_path, damage):
    first = write_gguf(tmp_path / "model.gguf", model, split_max_tensors=8)
    damage(tmp_path / "model-00002-of-00003.gguf")
    assert_refused(run(first), "model-00002-of-00003.gguf")


def test_a_split_gguf_with_a_part_twice(model, tmp_path):
    first = write_gguf(tmp_path / "model.gguf", model, split_max_tensors=8)
    second, third = (tmp_path / f"model-0000{part}-of-00003.gguf" for part in (2, 3))
    third.write_bytes(second.read_bytes())
    assert_refused(run(first), third.name)


def test_an_unknown_weight_type(model, tmp_path):
    blocks = {"model.layers.1.mlp.up_proj.weight": np.zeros((288, 50), np.uint8)}
    wide = random_model(model.with_config(width=256).config).with_weights(blocks)
    path = write_gguf(tmp_path / "model.gguf", wide, types={"blk.1.ffn_up.weight": "IQ1_S"})
    assert_refused(run(path), "IQ1_S")


def add_unused(writer):
    writer.add_tensor("blk.0.attn_sinks.weight", np.zeros(4, np.float32))


def add_unknown_scaling(writer):
    writer.add_string("llama.rope.scaling.type", "spiral")


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"architecture": "mamba"}, "'mamba'"),
        ({"amend": add_unused}, "blk.0.attn_sinks.weight"),
        ({"amend": add_unknown_scaling}, "spiral"),
        ({"architecture": "clip"}, "projector"),
        ({"amend": lambda writer: writer.add_type("mmproj")}, "projector"),
        ({"amend": lambda writer: writer.add_type("adapter")}, "LoRA"),
        ({"amend": lambda writer: writer.add_expert_count(8)}, "expert_used_count"),
    ],
)
def test_a_foreign_gguf(model, tmp_path, options, phrase):
    assert_refused(run(write_gguf(tmp_path / "model.gguf", model, **options)), phrase)


@pytest.mark.parametrize(
    ("change", "phrase"), [({"layers": 3}, "blk.2."), ({"neurons": 320}, "blk.0.ffn_gate.weight")]
)
def test_a_gguf_whose_tensors_contradict_its_header(model, tmp_path, change, phrase):
    assert_refused(run(write_gguf(tmp_path / "model.gguf", model.with_config(**change))), phrase)


def test_quant_on_quantized_weights(model, tmp_path):
    path = write_gguf(tmp_path / "model.gguf", model, "Q8_0")
    assert_refused(run(path, "--quant", "q4_0"), "--quant", "Q8_0")


@pytest.mark.parametrize(
    ("shards", "name"),
    [
        (1, "config.json"),
        (1, "tokenizer.json"),
        (1, "model.safetensors"),
        (2, "model-00002-of-00002.safetensors"),
    ],
)
@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda path: path.unlink(), id="missing"),
        pytest.param(lambda path: path.write_bytes(path.read_bytes()[:-1]), id="one byte short"),
        pytest.param(lambda path: path.write_bytes(path.read_bytes()[:20]), id="cut in the header"),
        pytest.param(lambda path: path.write_bytes(b""), id="empty"),
        pytest.param(lambda path: path.write_bytes(LFS_POINTER), id="LFS pointer"),
    ],
)
def test_a_folder_with_a_damaged_file(model, tmp_path, shards, name, damage):
    folder = write_folder(tmp_path / "folder", model, shards=shards)
    damage(folder / name)
    assert_refused(run(folder), name)


@pytest.mark.parametrize(
    ("key", "damage"),
    [
        pytest.param("shape", lambda sizes: [size + 0.5 for size in sizes], id="fraction"),
        pytest.param("shape", lambda sizes: sizes[0], id="no list"),
        pytest.param("data_offsets", lambda ends: [2e48, ends[1]], id="beyond 64 bits"),
        pytest.param("data_offsets", lambda ends: [end + 0.5 for end in ends], id="half a byte"),
        pytest.param("data_offsets", lambda ends: [*ends, 0], id="three ends"),
    ],
)
def test_a_safetensors_entry_with_a_wrong_number(model, tmp_path, key, damage):
    path = write_folder(tmp_path / "folder", model) / "model.safetensors"
    whole = path.read_bytes()
    data_start = 8 + struct.unpack_from("<Q", whole)[0]
    header = json.loads(whole[8:data_start])
    entry = header["model.norm.weight"]
    entry[key] = damage(entry[key])
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + whole[data_start:])
    assert_refused(run(path.parent), "model.norm.weight", "invalid")


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"model_type": "bert"}, "'bert'"),
        ({"hidden_act": "tanh"}, "'tanh'"),
        ({"hidden_size": None}, "hidden_size"),
        ({"hidden_size": "96"}, "hidden_size"),
        ({"hidden_size": 2**64 - 1}, "hidden_size"),
        ({"num_key_value_heads": 0}, "KV head"),
        ({"num_hidden_layers": 3}, "model.layers.2."),
        ({"num_hidden_layers": 1}, "model.layers.1."),
        ({"intermediate_size": 320}, "model.layers.0.mlp."),
        ({"rope_parameters": {"rope_type": "spiral", "factor": 2.0}}, "spiral"),
        ({"quantization_config": {"quant_method": "gptq"}}, "gptq"),
    ],
)
def test_a_folder_with_a_wrong_config(model, tmp_path, change, phrase):
    config = write_folder(tmp_path / "folder", model) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    assert_refused(run(config.parent), phrase)


@pytest.mark.parametrize(
    ("config", "key", "value"),
    [
        (FALCON, "alibi", True),
        (GEMMA3, "use_bidirectional_attention", True),
    ],
)
def test_a_variant_that_would_give_other_logits(tmp_path, config, key, value):
    assert_refused(run(write_folder(tmp_path / "x", random_model(config), **{key: value})), key)


def test_a_folder_with_an_unused_tensor(model, tmp_path):
    name = "model.layers.0.self_attn.sinks"
    folder = write_folder(tmp_path / "folder", model.with_weights({name: np.zeros(4, np.float32)}))
    assert_refused(run(folder), name)


def test_a_safetensors_header_that_claims_too_much(model, tmp_path):
    path = write_folder(tmp_path / "folder", model) / "model.safetensors"
    path.write_bytes(struct.pack("<Q", 1 << 44) + path.read_bytes()[8:])
    assert_refused(run(path.parent), path.name)


def test_pickled_weights_get_the_way_to_convert_them(model, tmp_path):
    folder = write_folder(tmp_path / "folder", model)
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    assert_refused(run(folder), "save_pretrained")


def test_a_relu_model_whose_file_does_not_say_so(tmp_path):
    by_name = write_gguf(tmp_path / "ReluLLaMA-7B.gguf", random_model(Config()))
    assert_refused(run(by_name), "ReLU", ".powerinfer.gguf")
    folder = write_folder(tmp_path / "ReluFalcon-40B", random_model(FALCON), activation=None)
    assert_refused(run(folder), "ReluFalcon", '"activation": "relu"')


def test_a_fused_bias_in_blocks(tmp_path):
    def with_blocks(writer):
        bias = writer.tensors[0]["blk.0.attn_qkv.bias"]
        bias.dtype = gguf.GGMLQuantizationType.Q8_0

    assert_refused(run(write_gguf(tmp_path / "m", random_model(GPT2), amend=with_blocks)), "bias")
