"""python -m fuzz.seeds TARGET FOLDER: writes small, valid inputs for a fuzzer to start from."""

import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import gguf

from support import schemas, tool_formats
from support import tokenizer_files as files
from support.architectures import ARCHITECTURES, MIXTURES
from support.delta_net import DeltaNet
from support.gguf_file import write_gguf
from support.model_folder import write_folder, write_mxfp4_folder
from support.powerinfer_file import with_predictors, write_powerinfer
from support.profile_file import PREDICTOR, THRESHOLD, hand_made
from support.random_templates import VARIABLES, random_template
from support.templates import jinja2_text
from support.tiny_model import GPT2, OPT, Config, Model, random_model

SEAL_BYTES = 64
RECENT = ("qwen35-moe", "qwen3-next", "gpt-oss", "gemma4-moe")


def smallest(config: Config, layers: int = 1) -> Model:
    sizes = {"width": 32, "neurons": 32, "heads": 2, "kv_heads": 2, "head_width": 16}
    if config.rope_scaling and "long_factor" in config.rope_scaling:  # It has a factor a pair.
        sizes |= {"head_width": config.head_width, "heads": 4, "width": 96}
    if config.experts:
        small = {
            "count": 2,
            "picks": 1,
            "neurons": 32,
            "shared_neurons": min(config.experts.shared_neurons, 32),
        }
        sizes["experts"] = replace(config.experts, dense_layers=0, **small)
    if config.delta_net:
        layers, sizes["delta_net"] = 2, DeltaNet(1, 2, 32, 32, attention_every=2)
    if config.global_heads:
        layers, sizes = 2, sizes | {"global_layers": (1,), "global_heads": (1, 32)}
    if config.family == "falcon":
        sizes["neurons"] = 4 * sizes["width"]
    return random_model(replace(config, layers=layers, vocabulary=8, context=8, **sizes))


def packed(folder: Path, text: str = "", skip: str = "/") -> bytes:
    """As write_input_files in harness.h reads it."""
    paths = [path for path in sorted(folder.iterdir()) if not path.name.startswith(skip)]
    return text.encode() + b"".join(f"\n==> {p.name}\n".encode() + p.read_bytes() for p in paths)


def shrink_vocabulary(writer: gguf.GGUFWriter) -> None:
    """So that most mutations hit something else."""
    lists = {
        "tokens": ["<|endoftext|>", "<|im_end|>", "t", "h", "e", "Ġ", "th", "the"],
        "token_type": [3, 3, 1, 1, 1, 1, 1, 1],
        "merges": ["t h", "th e"],
    }
    for key, values in lists.items():
        writer.kv_data[0][f"tokenizer.ggml.{key}"].value = values


def gguf_seeds(scratch: Path) -> Iterator[bytes]:
    for config, weight_type in [(Config(), "Q4_0"), (Config(tied=True), "F16"), (GPT2, "Q8_0")]:
        path = scratch / weight_type
        yield write_gguf(path, smallest(config), weight_type, amend=shrink_vocabulary).read_bytes()
    for name in (
        "yarn-options",
        "phi4-mini",
        "gemma3",
        "falcon-40b",
        "granite-moe",
        "glm4-moe",
        *RECENT,
    ):
        model = smallest((ARCHITECTURES | MIXTURES)[name])
        yield write_gguf(scratch / name, model, "Q5_1", amend=shrink_vocabulary).read_bytes()
    write_powerinfer(scratch / "powerinfer", with_predictors(smallest(OPT), [32]), "Q4_0", 0.5)
    yield (scratch / "powerinfer").read_bytes()


def jinja_seeds(_scratch: Path) -> Iterator[bytes]:
    yield from (f"{random_template(i)}\0{json.dumps(VARIABLES)}".encode() for i in range(12))


def safetensors_seeds(scratch: Path) -> Iterator[bytes]:
    for config, weight_type, shards in [(Config(), "BF16", 2), (GPT2, "F16", 1), (OPT, "F16", 1)]:
        folder = write_folder(scratch / config.family, smallest(config), weight_type, shards=shards)
        yield packed(folder, skip="tokenizer")
    for name in ("llama3-rope", "phi4-mini", "gemma3", "falcon-40b", "opt-350m", "fatrelu"):
        folder = write_folder(scratch / name, smallest(ARCHITECTURES[name]), "F16")
        yield packed(folder, skip="tokenizer")
    for name in ("qwen2-moe", "mixtral", "granite-moe", "glm4-moe", *RECENT):
        yield packed(
            write_folder(scratch / name, smallest(MIXTURES[name]), "F16"), skip="tokenizer"
        )
    _, folder = write_mxfp4_folder(scratch / "mxfp4", smallest(MIXTURES["gpt-oss"]), shards=1)
    yield packed(folder, skip="tokenizer")


def profile_seeds(scratch: Path) -> Iterator[bytes]:
    for selector in (PREDICTOR, THRESHOLD):
        profile = hand_made(smallest(Config(), layers=2), "seed", selector)
        matrices = [name for name in profile.types if name.endswith(".weight")]
        profile = replace(profile, types=profile.types | dict.fromkeys(matrices, "Q4_0"))
        profile = profile.with_keys({"hearth.quant": 2, "hearth.fitted_positions": 8})
        yield profile.write(scratch / str(selector)).read_bytes()[:-SEAL_BYTES]


def tokenizer_seeds(scratch: Path) -> Iterator[bytes]:
    text = files.mixed_text(40, extra=[files.BOS, "<s>", "<think>"])
    yield from (files.mixed_text(60, seed).encode() for seed in range(2))
    bytewise = {
        name: files.byte_level_tokenizer(name, 270) for name in ("falcon", "tekken", "qwen2")
    }
    by_character = {name: files.character_tokenizer(name, 340) for name in ("mistral", "phi3")}
    for name, tokenizer in (bytewise | by_character).items():
        yield packed(files.write_tokenizer_json(scratch / name, tokenizer), text)
    for name, tokenizer in [("tekken", bytewise["tekken"]), ("phi3", by_character["phi3"])]:
        folder = files.write_files(scratch / f"{name}-gguf", {})
        files.write_vocabulary_gguf(folder / "vocab.gguf", tokenizer, name)
        yield packed(folder, text)
    tekken = {
        "config": {"pattern": r"\S+", "default_vocab_size": 6, "default_num_special_tokens": 3},
        "vocab": [{"token_bytes": digits} for digits in ("dA==", "aA==", "dGg=", "ZQ==")],
        "special_tokens": [{"rank": 1, "token_str": "<s>"}],
    }
    yield packed(files.write_files(scratch / "ranks", {"tekken.json": tekken}), text)
    older = {
        "config.json": {"model_type": "qwen2", "eos_token_id": [1, 2]},
        "added_tokens.json": {files.BOS: 270, "<think>": 272},
        "special_tokens_map.json": {"bos_token": {"content": files.BOS, "rstrip": True}},
        "tokenizer_config.json": {"add_bos_token": True},
    }
    yield packed(files.write_vocab_and_merges(scratch / "older", bytewise["qwen2"], older), text)
    pieces = {
        "tokenizer.model": files.sentencepiece_model(
            80, byte_fallback=False, user_defined_symbols=["<think>"]
        ),
        "tokenizer_config.json": {
            "tokenizer_class": "LlamaTokenizer",
            "legacy": False,
            "added_tokens_decoder": {"80": {"content": files.BOS, "special": True}},
        },
    }
    yield packed(files.write_files(scratch / "pieces", pieces), text)


def tools_seeds(_: Path) -> Iterator[bytes]:
    for i, syntax in enumerate(tool_formats.CALLS):
        message = tool_formats.calling([("f", tool_formats.HARD_ARGUMENTS), ("f", {})], "Wait. ")
        answer = jinja2_text(tool_formats.template_for(syntax), {"messages": [message]}).split(
            ":", 1
        )[1]
        leaves = {
            f"k{k}": leaf for k, leaf in enumerate(schemas.LEAVES[i :: len(tool_formats.CALLS)])
        }
        schema = schemas.closed(code={"type": "string"}, **leaves) | {"$defs": schemas.DEFINITIONS}
        yield f"{json.dumps(schema)}\0{answer}".encode()


SEEDS: dict[str, Callable[[Path], Iterator[bytes]]] = {
    "gguf": gguf_seeds,
    "jinja": jinja_seeds,
    "profile": profile_seeds,
    "safetensors": safetensors_seeds,
    "tokenizer": tokenizer_seeds,
    "tools": tools_seeds,
}


def write_seeds(target: str, folder: Path) -> list[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        seeds = {folder / f"seed-{i}": seed for i, seed in enumerate(SEEDS[target](Path(scratch)))}
    for path, seed in seeds.items():
        path.write_bytes(seed)
    return list(seeds)


if __name__ == "__main__":
    write_seeds(sys.argv[1], Path(sys.argv[2]))
