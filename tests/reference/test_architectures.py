"""Hearth against transformers, on the files that transformers and llama.cpp's tools write."""

import functools
import json
import shutil
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
import transformers
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

from support.architectures import IN_GGUF, IN_TRANSFORMERS, MIXTURES, MIXTURES_IN_GGUF
from support.gguf_file import write_gguf
from support.logits import (
    FLOAT_KL_BOUND,
    LONG_THEN_SHORT_ROWS,
    chunked,
    hearth_logits,
    long_then_short,
    mean_kl,
)
from support.model_folder import write_folder, write_mxfp4_folder
from support.programs import hearth_json, run
from support.simulator import Simulator
from support.tiny_model import random_model, random_tokens
from support.transformers_model import load, transformers_logits

TOKENS = random_tokens(100)
PASSAGE = Path(__file__).with_name("passage.txt")
CONVERTIBLE = IN_GGUF | MIXTURES_IN_GGUF


def host_kl(path, expected, tokens=TOKENS, hot_fraction=0.3):
    steps = chunked(tokens[:-8]) + chunked(tokens[-8:], 1)  # A prompt, then decoding.
    return mean_kl(expected, hearth_logits(path, steps, hot_fraction=hot_fraction))


class Checkpoint:
    def __init__(self, folder, config):
        self.model, self.path = random_model(config), folder / "saved"
        self.reference = load(write_folder(folder / "source", self.model))
        self.expected = transformers_logits(self.reference, TOKENS)
        self.reference.save_pretrained(self.path)
        shutil.copy(folder / "source/tokenizer.json", self.path)
        (self.path / "tokenizer_config.json").write_text('{"tokenizer_class": "GPT2Tokenizer"}')


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    configs = IN_TRANSFORMERS | MIXTURES
    return functools.cache(lambda name: Checkpoint(tmp_path_factory.mktemp(name), configs[name]))


def amend_config(folder, **keys):
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | keys))


def convert(llama_cpp_source, *folders):
    script = Path(__file__).with_name("convert_tiny.py")
    done = run(sys.executable, script, llama_cpp_source, *folders, timeout=600)
    assert done.returncode == 0, done.stderr[-2000:]


@pytest.fixture(scope="module")
def converted(checkpoint, llama_cpp_source, tmp_path_factory):
    root = tmp_path_factory.mktemp("converted")
    folders = [shutil.copytree(checkpoint(name).path, root / name) for name in CONVERTIBLE]
    # The converter overlooks multi_query, and the published Falcon-7B has no such count.
    amend_config(root / "falcon-7b", num_kv_heads=1)
    convert(llama_cpp_source, *folders)
    return {name: root / f"{name}.gguf" for name in CONVERTIBLE}


@pytest.mark.parametrize("name", IN_TRANSFORMERS)
def test_a_saved_checkpoint(checkpoint, name):
    assert host_kl(checkpoint(name).path, checkpoint(name).expected) < FLOAT_KL_BOUND


@pytest.mark.parametrize("name", IN_TRANSFORMERS)
def test_a_saved_checkpoint_on_the_simulator(checkpoint, monkeypatch, tmp_path, name):
    saved, job = checkpoint(name), Simulator(monkeypatch, tmp_path).job
    actual = hearth_logits(saved.path, long_then_short(TOKENS), hot_fraction=0.3, **job)
    assert mean_kl(saved.expected[LONG_THEN_SHORT_ROWS], actual) < FLOAT_KL_BOUND


@pytest.mark.parametrize("published_names", [True, False])
def test_gemma_3_saved_with_a_vision_tower(checkpoint, tmp_path, published_names):
    text = checkpoint("gemma3").reference
    vision = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    vision |= {"num_attention_heads": 2, "image_size": 28, "patch_size": 14}
    config = transformers.Gemma3Config(
        text_config=text.config.to_dict(), vision_config=vision, mm_tokens_per_image=4
    )
    torch.manual_seed(0)
    whole = transformers.Gemma3ForConditionalGeneration(config).eval()
    whole.model.language_model.load_state_dict(text.model.state_dict())
    whole.save_pretrained(tmp_path / "model", save_original_format=published_names)
    assert host_kl(tmp_path / "model", transformers_logits(whole, TOKENS)) < FLOAT_KL_BOUND


QWEN_VISION = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2}
MISTRAL_VISION = {"num_hidden_layers": 1, "hidden_size": 32, "num_attention_heads": 2}


@pytest.mark.parametrize(
    ("name", "stem", "vision"),
    [
        ("qwen35", "Qwen3_5", QWEN_VISION),
        ("qwen35-moe", "Qwen3_5Moe", QWEN_VISION),
        ("gemma4-moe", "Gemma4", MISTRAL_VISION | {"num_key_value_heads": 2}),
        ("mistral3", "Mistral3", MISTRAL_VISION),
    ],
)
def test_a_recent_family_saved_with_a_vision_tower(checkpoint, tmp_path, name, stem, vision):
    text = checkpoint(name).reference
    config = getattr(transformers, f"{stem}Config")(
        text_config=text.config.to_dict(),
        vision_config=dict(vision),
        tie_word_embeddings=text.config.tie_word_embeddings,
    )
    whole = getattr(transformers, f"{stem}ForConditionalGeneration")(config).eval()
    whole.model.language_model.load_state_dict(text.model.state_dict())
    whole.lm_head.load_state_dict(text.lm_head.state_dict())
    whole.save_pretrained(tmp_path / "model")
    assert host_kl(tmp_path / "model", transformers_logits(whole, TOKENS)) < FLOAT_KL_BOUND


@pytest.mark.parametrize("name", IN_GGUF)
def test_a_converted_gguf(checkpoint, converted, monkeypatch, tmp_path, name):
    expected, job = checkpoint(name).expected, Simulator(monkeypatch, tmp_path).job
    assert host_kl(converted[name], expected) < FLOAT_KL_BOUND
    actual = hearth_logits(converted[name], long_then_short(TOKENS), hot_fraction=0.3, **job)
    assert mean_kl(expected[LONG_THEN_SHORT_ROWS], actual) < FLOAT_KL_BOUND


def test_gpt_oss_in_mxfp4_is_read_as_the_converter_reads_it(llama_cpp_source, tmp_path):
    _, folder = write_mxfp4_folder(tmp_path / "model", random_model(MIXTURES["gpt-oss"]), shards=1)
    amend_config(folder, architectures=["GptOssForCausalLM"])
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "GPT2Tokenizer"}')
    convert(llama_cpp_source, folder)
    expected = hearth_logits(tmp_path / "model.gguf", chunked(TOKENS), hot_fraction=0.3)
    assert host_kl(folder, expected) < FLOAT_KL_BOUND


@pytest.mark.parametrize("hot_fraction", [0, 0.3, 1])
@pytest.mark.parametrize("name", MIXTURES)
def test_a_mixture_on_both_devices(
    checkpoint, converted, monkeypatch, tmp_path, name, hot_fraction
):
    saved, job = checkpoint(name), Simulator(monkeypatch, tmp_path).job
    for path in [saved.path, *([converted[name]] if name in converted else [])]:
        assert host_kl(path, saved.expected, hot_fraction=hot_fraction) < FLOAT_KL_BOUND
        actual = hearth_logits(path, long_then_short(TOKENS), hot_fraction=hot_fraction, **job)
        assert mean_kl(saved.expected[LONG_THEN_SHORT_ROWS], actual) < FLOAT_KL_BOUND


@pytest.mark.parametrize("name", MIXTURES_IN_GGUF)
def test_a_mixture_saved_under_the_names_that_transformers_holds(checkpoint, tmp_path, name):
    checkpoint(name).reference.save_pretrained(tmp_path / "model", save_original_format=False)
    assert host_kl(tmp_path / "model", checkpoint(name).expected) < FLOAT_KL_BOUND


@pytest.mark.parametrize("name", CONVERTIBLE)
def test_the_quick_suite_writes_what_the_converter_does(checkpoint, converted, tmp_path, name):
    ours = gguf.GGUFReader(write_gguf(tmp_path / "model.gguf", checkpoint(name).model))
    theirs = gguf.GGUFReader(converted[name])
    tensors = {tensor.name: tensor.data for tensor in theirs.tensors}
    assert {tensor.name for tensor in ours.tensors} == set(tensors)
    for tensor in ours.tensors:
        np.testing.assert_allclose(tensor.data, tensors[tensor.name], 1e-5, 1e-6, strict=True)
    for key, field in ours.fields.items():
        if not key.startswith(("GGUF.", "tokenizer.")):
            assert field.contents() == pytest.approx(theirs.fields[key].contents()), key


@pytest.mark.parametrize("options", [(), ("--no-tensor-first-split",)])
def test_a_gguf_that_llama_cpp_split(checkpoint, converted, llama_cpp_program, tmp_path, options):
    split = (llama_cpp_program("llama-gguf-split"), "--split-max-tensors", 7, *options)
    done = run(*split, converted["qwen3"], tmp_path / "model")
    assert done.returncode == 0, done.stderr
    first, *others = sorted(tmp_path.glob("model-*.gguf"))
    assert others
    assert host_kl(first, checkpoint("qwen3").expected) < FLOAT_KL_BOUND


@pytest.mark.parametrize(
    "name", ["Qwen/Qwen2.5-0.5B-Instruct", "Qwen/Qwen3-0.6B", "HuggingFaceTB/SmolLM3-3B"]
)
def test_real_weights(download, name):
    try:
        folder = download(name)
    except (HfHubHTTPError, LocalEntryNotFoundError) as error:
        pytest.skip(f"{name} cannot be downloaded: {type(error).__name__}")
    tokens = transformers.AutoTokenizer.from_pretrained(folder).encode(PASSAGE.read_text("utf-8"))
    assert hearth_json("tokenize", folder, "-f", PASSAGE)["tokens"] == tokens
    assert host_kl(folder, transformers_logits(load(folder), tokens), tokens) < FLOAT_KL_BOUND
