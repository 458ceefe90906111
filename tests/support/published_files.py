"""Less usual ways in which the files of a supported architecture are published.

Each entry writes a file, and gives the model that it stands for.
"""

import json
from dataclasses import replace

import gguf
import numpy as np

from support.architectures import FALCON, GEMMA3, LINEAR, ORIGINAL, YARN
from support.architectures import IN_TRANSFORMERS as KINDS
from support.gguf_file import write_gguf
from support.model_folder import as_stored, write_folder, write_safetensors
from support.tiny_model import GPT2, OPT, Config, Draws, random_model

# transformers would lose any other base, once `rope_scaling` is added to a newer file.
USUAL_BASE = Config(rope_base=10000.0, context=2048)
OLDER_YARN = {"type": "yarn", "factor": 4.0, ORIGINAL: 512}


def in_folder(config, *, stored=None, change=None, omit=(), v5=False, **keys):
    """`change` gives the model from the random one, and `stored` edits the file's tensors."""

    def write(path):
        model = random_model(config)
        model = change(model) if change else model
        write_folder(path, model, v5=v5, **keys)
        settings = json.loads((path / "config.json").read_text())
        settings = {key: value for key, value in settings.items() if key not in omit}
        (path / "config.json").write_text(json.dumps(settings))
        if stored:
            tensors = stored(as_stored(model, keys.get("root"), masks=False))
            write_safetensors(path / "model.safetensors", tensors, "F32")
        return model

    return write


def head_alone(tensors):
    name = next(name for name in tensors if name.endswith(("embed_tokens.weight", "wte.weight")))
    return {"lm_head.weight": tensors.pop(name)} | tensors


def with_extras(*names):
    return lambda tensors: tensors | dict.fromkeys(names, np.ones((2, 96), np.float32))


def with_biases(*parts):
    def change(model):
        draw = Draws(1)
        matrices = {n: x for n, x in model.weights.items() if any(part in n for part in parts)}
        biases = {n.replace("weight", "bias"): draw.matrix(len(x), 1) for n, x in matrices.items()}
        return model.with_weights({name: bias[:, 0] for name, bias in biases.items()})

    return change


def with_louder_queries(tensors):
    """Makes up for scores that are halved in the second layer."""
    for kind in ("weight", "bias"):
        tensors[f"transformer.h.1.attn.c_attn.{kind}"][..., : GPT2.width] *= 2
    return tensors


def with_stale_copy(path):
    model = random_model(Config())
    write_folder(path, model, shards=2)
    names = list(model.weights)
    tensors = {name: model.weights[name] for name in names[::2]}
    tensors[names[1]] = -model.weights[names[1]]
    write_safetensors(path / "model-00001-of-00002.safetensors", tensors, "F32")
    return model


def under_another_name(path):
    model = in_folder(Config(), transformers_weights="merged.safetensors")(path)
    (path / "model.safetensors").rename(path / "merged.safetensors")
    write_safetensors(path / "model.safetensors", random_model(Config(), 1).weights, "F32")
    return model


FOLDERS = {
    "tied, as the head": in_folder(Config(tied=True), stored=head_alone),
    "tied, as the head, GPT-2": in_folder(GPT2, stored=head_alone, root=""),
    "tied, as the head, Gemma": in_folder(GEMMA3, stored=head_alone),
    "Python's numbers": in_folder(Config(), time_step_limit=[0.0, float("inf")], x=float("nan")),
    "default sizes": in_folder(
        Config(family="mistral", heads=16, kv_heads=8, head_width=16),
        omit=["num_key_value_heads"],
    ),
    "other names of sizes": in_folder(GPT2, omit=["n_layer"], num_hidden_layers=2),
    "YaRN beside rope_parameters": in_folder(
        replace(USUAL_BASE, rope_scaling=YARN),
        rope_parameters={"rope_type": "default", "rope_theta": 10000.0},
        rope_scaling=OLDER_YARN,
        v5=True,
    ),
    **{
        f"partial rotation in {config.family}": in_folder(config, partial_rotary_factor=0.5)
        for config in (Config(), KINDS["mistral"], KINDS["qwen2"], KINDS["qwen3"], FALCON)
    },
    "partial rotation in Gemma": in_folder(
        replace(GEMMA3, rope_scaling=None), partial_rotary_factor=0.5
    ),
    "dynamic RoPE": in_folder(USUAL_BASE, rope_scaling={"type": "dynamic", "factor": 2.0}),
    "LongRoPE named YaRN": in_folder(
        KINDS["phi4-mini"],
        rope_scaling=KINDS["phi4-mini"].rope_scaling | {"rope_type": "yarn"},
    ),
    "biases that Mistral has not": in_folder(KINDS["mistral"], attention_bias=True, mlp_bias=True),
    "no bias of the output": in_folder(
        KINDS["attention-bias"], change=lambda model: model.without("o_proj.bias")
    ),
    "Falcon's biases": in_folder(KINDS["falcon-40b"], change=with_biases("_proj"), bias=True),
    "Falcon in series": in_folder(
        replace(FALCON, two_norms=True),
        change=lambda model: model.with_config(two_norms=False, parallel=False),
        parallel_attn=False,
    ),
    "OPT without biases": in_folder(
        OPT, change=lambda model: model.without("_proj.bias"), enable_bias=False
    ),
    "unscaled scores": in_folder(replace(GPT2, query_scalar=1), scale_attn_weights=False),
    "scores scaled by layer": in_folder(
        GPT2, stored=with_louder_queries, scale_attn_by_inverse_layer_idx=True
    ),
    "Gemma's caps": in_folder(
        replace(GEMMA3, logit_cap=5.0), final_logit_softcapping=5.0, attn_logit_softcapping=1.0
    ),
    "another name of GELU": in_folder(GPT2, activation_function="gelu_python_tanh"),
    "heads for other tasks": in_folder(
        Config(), stored=with_extras("v_head.summary.weight", "model.rotary_emb.cos_cached")
    ),
    "a stale copy in a shard": with_stale_copy,
    "weights under another name": under_another_name,
}


def in_gguf(config, amend, weight_type="F32", change=None):
    def write(path):
        model = random_model(config)
        model = change(model) if change else model
        write_gguf(path, model, weight_type, amend=amend)
        return model.stored_as(weight_type)

    return write


def fuse(parts, fused, kinds=("weight",), layers=range(6)):
    def amend(writer):
        tensors = writer.tensors[0]
        for name in (f"blk.{layer}.{{}}.{kind}" for layer in layers for kind in kinds):
            if name.format(parts[0]) in tensors:
                pieces = [tensors.pop(name.format(part)) for part in parts]
                whole = np.concatenate([piece.tensor for piece in pieces])
                writer.add_tensor(name.format(fused), whole, raw_dtype=pieces[0].dtype)

    return amend


def split_qkv(writer):
    for layer in range(2):
        fused = writer.tensors[0].pop(f"blk.{layer}.attn_qkv.weight").tensor
        for part, rows in zip("qkv", np.split(fused, [96, 144]), strict=True):
            writer.add_tensor(f"blk.{layer}.attn_{part}.weight", rows)


def with_keys(keys):
    def amend(writer):
        for name, value in keys.items():
            key = f"{writer.arch}.{name}"
            writer.kv_data[0].pop(key, None)
            whole = gguf.GGUFValueType.UINT32
            kind = whole if type(value) is int else gguf.GGUFValueType.get_type(value)
            writer.add_key_value(key, value, kind)

    return amend


def with_rows_of_one(writer):
    writer.tensors[0]["output_norm.weight"].shape = (1, 1, 96)


QKV = (("attn_q", "attn_k", "attn_v"), "attn_qkv")
GGUFS = {
    "fused": in_gguf(Config(), fuse(*QKV), "F16"),
    "fused in one layer": in_gguf(KINDS["qwen3"], fuse(*QKV, layers=[1])),
    "fused, Gemma": in_gguf(GEMMA3, fuse(*QKV)),
    "fused with biases": in_gguf(KINDS["qwen2"], fuse(*QKV, ["weight", "bias"])),
    "Phi-3 not fused": in_gguf(KINDS["phi4"], split_qkv),
    "Qwen2 without biases": in_gguf(KINDS["qwen2"], None, change=lambda m: m.without(".bias")),
    "bias of the head": in_gguf(Config(family="qwen2"), None, change=with_biases("lm_head")),
    "bias of down": in_gguf(Config(), None, change=with_biases("down_proj")),
    "a count for each layer": in_gguf(Config(), with_keys({"attention.head_count_kv": [2, 2]})),
    "keys that change nothing": in_gguf(
        Config(), with_keys({"attention.sliding_window": 8, "attention.scale": 24**-0.5})
    ),
    "Gemma's caps": in_gguf(
        replace(GEMMA3, logit_cap=5.0),
        with_keys({"final_logit_softcapping": 5.0, "attn_logit_softcapping": 1.0}),
    ),
    "sides of 1": in_gguf(Config(), with_rows_of_one),
}

# Not every version of transformers or llama.cpp runs these so, but each has only one meaning.
PLAIN = {"rope_type": "default", "rope_theta": 5000.0}
UNAMBIGUOUS = {
    "counts as floats": in_folder(Config(), num_hidden_layers=2.0, head_dim=24.0),
    "flags as numbers": in_folder(Config(tied=True), tie_word_embeddings=1),
    "fused, biases apart": in_gguf(KINDS["attention-bias"], fuse(*QKV)),
    "fused gate": in_gguf(Config(), fuse(("ffn_gate", "ffn_up"), "ffn_up")),
    "GGUF counts as floats": in_gguf(
        Config(), with_keys({"block_count": 2.0, "rope.freq_base": 5000})
    ),
    "added YaRN keeps the base": in_folder(
        Config(rope_scaling=YARN), v5=True, rope_parameters=PLAIN, rope_scaling=OLDER_YARN
    ),
    "added YaRN replaces a scaling": in_folder(
        Config(rope_scaling=YARN), v5=True, rope_parameters=PLAIN | LINEAR, rope_scaling=OLDER_YARN
    ),
}
