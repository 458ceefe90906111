"""Writes a tiny model as a Hugging Face folder."""

import json

import gguf
import numpy as np
import safetensors.numpy

from support.config_json import config_json
from support.delta_net import as_qwen3_next
from support.experts import in_folder
from support.family_weights import family_weights
from support.tiny_tokenizer import CHAT_TEMPLATE, TOKENIZER

# safetensors' numpy interface has no bfloat16, so those travel as integers and are relabelled.
NUMPY_TYPES = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}


def as_conv1d(weights, context, masks):
    """GPT-2 stores its layers' matrices transposed, and older files hold attention masks too."""
    stored = {name: x.T.copy() if ".c_" in name else x for name, x in weights.items()}
    for name in [name for name in weights if masks and name.endswith("c_attn.bias")]:
        stored[name.replace("c_attn.", "")] = np.tri(context, dtype=np.float32)[None, None]
        stored[name.replace("c_attn.", "masked_")] = np.array(-1e4, np.float32)
    return stored


def by_kv_head(fused, config):
    """Falcon's folders hold each KV head's queries, key and value together."""
    ends = np.cumsum([config.heads, config.kv_heads]) * config.head_width
    parts = [part.reshape(config.kv_heads, -1, *fused.shape[1:]) for part in np.split(fused, ends)]
    return np.concatenate(parts, axis=1).reshape(fused.shape)


def write_safetensors(path, weights, weight_type):
    def convert(values):
        if values.ndim not in (2, 3) or values.dtype == np.uint8:
            return values
        kind = gguf.GGMLQuantizationType[weight_type]
        return gguf.quantize(values, kind).view(NUMPY_TYPES[weight_type])

    tensors = {name: convert(values) for name, values in weights.items()}
    data = safetensors.numpy.save(tensors, metadata={"format": "pt"})
    header_end = 8 + int.from_bytes(data[:8], "little")
    header = data[8:header_end].replace(b'"U16"', b'"BF16"')
    header += b" " * (-len(header) % 8)
    path.write_bytes(len(header).to_bytes(8, "little") + header + data[header_end:])


def write_shards(folder, weights, weight_type, shards):
    weight_map = {}
    for shard in range(shards):
        file_name = f"model-{shard + 1:05}-of-{shards:05}.safetensors"
        names = list(weights)[shard::shards]  # Even one FFN's matrices are in different files.
        write_safetensors(folder / file_name, {name: weights[name] for name in names}, weight_type)
        weight_map |= dict.fromkeys(names, file_name)
    index = {"metadata": {}, "weight_map": weight_map}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


def as_stored(model, root, masks):
    config, weights = model.config, family_weights(model, root)
    if config.family == "qwen3_next":
        weights = as_qwen3_next(weights, config.delta_net)
    if config.family == "gemma3_text" or config.delta_net:
        # Their norms multiply by one more than their weights, except inside a delta net.
        offset = [n for n in weights if n.endswith("norm.weight") and "linear_attn" not in n]
        weights |= {name: weights[name] - 1 for name in offset}
    if config.experts:
        return in_folder(weights, config)
    if config.family == "gpt2":
        return as_conv1d(weights, config.context, masks)
    if config.family == "falcon":
        return {n: by_kv_head(x, config) if "query_key" in n else x for n, x in weights.items()}
    return weights


def write_files(folder, config, weights, weight_type, shards):
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": CHAT_TEMPLATE}))
    TOKENIZER.save(str(folder / "tokenizer.json"))
    if shards == 1:
        write_safetensors(folder / "model.safetensors", weights, weight_type)
    else:
        write_shards(folder, weights, weight_type, shards)
    return folder


def write_folder(
    folder, model, weight_type="F32", *, shards=1, root=None, masks=False, v5=False, **keys
):
    """`root` replaces the usual start of the tensors' names. `keys` go into config.json."""
    config = config_json(model.config, v5) | keys
    return write_files(folder, config, as_stored(model, root, masks), weight_type, shards)


def write_mxfp4_folder(folder, model, shards=3):
    """As gpt-oss is published. Returns the model that it really holds, too."""
    kind, weights = gguf.GGMLQuantizationType.MXFP4, as_stored(model, None, masks=False)
    for name in [name for name in weights if name.endswith("_proj")]:
        rows = weights.pop(name).swapaxes(1, 2)
        blocks = gguf.quantize(rows.copy(), kind).reshape(*rows.shape[:2], -1, 17)
        codes = np.concatenate([blocks[..., 1:] & 15, blocks[..., 1:] >> 4], axis=-1)
        weights[f"{name}_blocks"] = codes[..., ::2] | codes[..., 1::2] << 4
        weights[f"{name}_scales"] = blocks[..., 0].copy()
    config = config_json(model.config) | {"quantization_config": {"quant_method": "mxfp4"}}
    rounded = {n: x for n, x in model.stored_as("MXFP4").weights.items() if ".experts." in n}
    return model.with_weights(rounded), write_files(folder, config, weights, "F32", shards)


def write_folder_with_vision(folder, model, weight_type="F32"):
    """As the larger Gemma 3 models come. Only a few of the vision tower's tensors are there."""
    vision = {"model_type": "siglip_vision_model", "hidden_size": 32, "num_hidden_layers": 1}
    config = {
        "model_type": "gemma3",
        "text_config": config_json(model.config),
        "vision_config": vision,
        "eos_token_id": [model.config.end_token],
    }
    shapes = {
        "vision_tower.vision_model.embeddings.patch_embedding.weight": (32, 3, 14, 14),
        "vision_tower.vision_model.encoder.layers.0.self_attn.q_proj.weight": (32, 32),
        "multi_modal_projector.mm_input_projection_weight": (32, model.config.width),
        "multi_modal_projector.mm_soft_emb_norm.weight": (32,),
    }
    weights = as_stored(model, "language_model.model.", masks=False)
    weights |= {name: np.ones(shape, np.float32) for name, shape in shapes.items()}
    return write_files(folder, config, weights, weight_type, shards=2)
