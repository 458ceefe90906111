"""A tiny model's mixture of experts: its weights, its definition, and how files store it."""

import re
from dataclasses import dataclass

import gguf
import numpy as np

PARTS = ("gate", "up", "down")
SELECTION_BIAS = "mlp.gate.e_score_correction_bias"
# Before the experts, after the shared one, and after the others. Each has its name in a GGUF.
GEMMA_NORMS = {
    "pre_feedforward_layernorm_2": "pre_ffw_norm_2",
    "post_feedforward_layernorm_1": "post_ffw_norm_1",
    "post_feedforward_layernorm_2": "post_ffw_norm_2",
}


@dataclass(frozen=True)
class Experts:
    count: int = 10
    picks: int = 3
    neurons: int = 64
    shared_neurons: int = 0
    normalized: bool = True
    scale: float = 1.0
    dense_layers: int = 0  # They come first.
    fused: bool = False  # Files hold each expert's gate and up together, in one stack.


def has_experts(config, layer):
    return config.experts is not None and layer >= config.experts.dense_layers


def random_experts(config, draw):
    """Under Qwen's names, which follow a layer's prefix."""
    experts, width = config.experts, config.width

    def ffn(name, neurons):
        shapes = {"gate": (neurons, width), "up": (neurons, width), "down": (width, neurons)}
        return {f"mlp.{name}.{part}_proj.weight": draw.matrix(*shapes[part]) for part in PARTS}

    weights = {"mlp.gate.weight": draw.matrix(experts.count, width, 2)}
    for number in range(experts.count):
        weights |= ffn(f"experts.{number}", experts.neurons)
    if experts.shared_neurons:
        weights |= ffn("shared_expert", experts.shared_neurons)
    if config.family == "qwen2_moe" or config.delta_net:
        weights["mlp.shared_expert_gate.weight"] = draw.matrix(1, width)
    if config.is_gemma:
        weights |= {f"{name}.weight": draw.norm(width) for name in GEMMA_NORMS}
        weights["router.scale"] = draw.norm(width) * width**0.5
        weights["router.per_expert_scale"] = draw.norm(experts.count)
    if config.family == "gpt_oss":  # Some values must reach its clamps.
        weights = {
            n: x * (1 / 8 if "down" in n else 4 if "proj" in n else 1) for n, x in weights.items()
        }
    if config.family == "glm4_moe":
        weights[SELECTION_BIAS] = draw.matrix(experts.count, 1, 0.3)[:, 0]
    return weights


def is_router(name):
    return name.endswith(("mlp.gate.weight", "shared_expert_gate.weight")) or "gate_inp" in name


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def route(model, layer, x):
    """Each token's weight for every expert, which is 0 for those that it does not pick."""
    experts, prefix = model.config.experts, f"model.layers.{layer}"
    logits = x @ model.weights[f"{prefix}.mlp.gate.weight"].T
    logits += model.weights.get(f"{prefix}.mlp.gate.bias", 0)
    if model.config.family == "glm4_moe":
        scores = sigmoid(logits)
    else:
        scores = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    keys = scores + model.weights.get(f"{prefix}.{SELECTION_BIAS}", 0)
    weights = np.where(keys >= np.sort(keys)[:, [-experts.picks]], scores, 0)
    return (
        experts.scale * weights / (weights.sum(axis=1, keepdims=True) if experts.normalized else 1)
    )


def routed_output(model, layer, x, weights, multiply):
    def output(number):
        bias = model.weights.get(f"model.layers.{layer}.mlp.experts.{number}.down_proj.bias", 0)
        return model.ffn(layer, f"experts.{number}.").output(x, multiply=multiply) + bias

    return sum(weights[:, [i]] * output(i) for i in range(weights.shape[1]))


def mixture_output(model, layer, x, multiply):
    total = routed_output(model, layer, x, route(model, layer, x), multiply)
    if not model.config.experts.shared_neurons:
        return total
    gate = model.weights.get(f"model.layers.{layer}.mlp.shared_expert_gate.weight")
    shared = model.ffn(layer, "shared_expert.").output(x, multiply=multiply)
    return total + shared * (1 if gate is None else sigmoid(x @ gate.T))


def gemma_mixture_output(model, layer, residual, x, multiply, norm):
    """The router, the experts and the shared one each see the residual under their own norm."""
    prefix = f"model.layers.{layer}"
    before, after_shared, after = (f"{prefix}.{name}" for name in GEMMA_NORMS)
    size = np.sqrt((residual**2).mean(axis=1, keepdims=True) + model.config.norm_epsilon)
    gain = model.weights[f"{prefix}.router.scale"] / model.config.width**0.5
    weights = route(model, layer, residual / size * gain)
    weights *= model.weights.get(f"{prefix}.router.per_expert_scale", 1)
    routed = routed_output(model, layer, norm(residual, model, before), weights, multiply)
    shared = model.ffn(layer, "shared_expert.").output(x, multiply=multiply)
    return norm(routed, model, after) + norm(shared, model, after_shared)


def stacked(weights, fused):
    """With `experts.gate_proj` and so on in place of each expert's own matrices."""
    result = {}
    for name, values in weights.items():
        if found := re.fullmatch(r"(.*experts)\.\d+\.(\w+)\.(weight|bias)", name):
            stack = f"{found[1]}.{found[2]}" + ("_bias" if found[3] == "bias" else "")
            result.setdefault(stack, []).append(values)
        else:
            result[name] = values
    result = {name: np.asarray(values) for name, values in result.items()}
    for name in [name for name in result if fused and name.endswith("experts.gate_proj")]:
        halves = [result.pop(name), result.pop(name.replace("gate_proj", "up_proj"))]
        result[name.replace("gate_proj", "gate_up_proj")] = np.concatenate(halves, axis=1)
    return result


# What each family publishes in place of parts of those names, applied in order.
PUBLISHED_NAMES = {
    "mixtral": {"mlp.": "block_sparse_moe.", "gate_proj": "w1", "up_proj": "w3", "down_proj": "w2"},
    "granitemoe": {
        "mlp.gate.": "block_sparse_moe.router.layer.",
        "mlp.experts.gate_up_proj": "block_sparse_moe.input_linear.weight",
        "mlp.experts.down_proj": "block_sparse_moe.output_linear.weight",
    },
    "glm4_moe": {"shared_expert.": "shared_experts."},
    "gpt_oss": {"mlp.gate.": "mlp.router."},
    "gemma4_text": {"mlp.gate.": "router.proj.", "mlp.experts": "experts", "shared_expert.": ""},
}
GGUF_NAMES = {
    "mlp.gate.weight": "ffn_gate_inp.weight",
    "mlp.shared_expert_gate.weight": "ffn_gate_inp_shexp.weight",
    SELECTION_BIAS: "exp_probs_b.bias",
    **{f"mlp.experts.{part}_proj": f"ffn_{part}_exps.weight" for part in (*PARTS, "gate_up")},
    **{f"mlp.shared_expert.{part}_proj.weight": f"ffn_{part}_shexp.weight" for part in PARTS},
    "mlp.gate.bias": "ffn_gate_inp.bias",
    **{f"mlp.experts.{part}_proj_bias": f"ffn_{part}_exps.bias" for part in PARTS},
    **{f"{name}.weight": f"{short}.weight" for name, short in GEMMA_NORMS.items()},
    "router.scale": "ffn_gate_inp.scale",
    "router.per_expert_scale": "ffn_down_exps.scale",
    "layer_scalar": "layer_output_scale.weight",
    "self_attn.sinks": "attn_sinks.weight",
}


def as_gpt_oss(weights):
    """The gate's rows and up's take turns, and each matrix has a row per input."""
    weights = stacked(weights, fused=False)
    for name in [name for name in weights if "gate_proj" in name]:
        both = np.stack([weights.pop(name), weights.pop(name.replace("gate_", "up_"))], axis=2)
        weights[name.replace("gate_", "gate_up_")] = both.reshape(len(both), -1, *both.shape[3:])
    return {n: x.swapaxes(1, 2).copy() if n.endswith("_proj") else x for n, x in weights.items()}


def in_folder(weights, config):
    if config.family == "gpt_oss":
        weights = as_gpt_oss(weights)
    elif config.experts.fused or config.family == "granitemoe":
        weights = stacked(weights, fused=True)
    for old, new in PUBLISHED_NAMES.get(config.family, {}).items():
        weights = {name.replace(old, new): values for name, values in weights.items()}
    return weights


def gguf_name(name, config):
    """None unless the tensor of stacked() has a name that only these families give it."""
    names = GGUF_NAMES
    if config.family in ("glm4_moe", "gpt_oss") or config.delta_net:
        names = names | {"post_attention_layernorm.weight": "post_attention_norm.weight"}
    if config.is_gemma:
        names = {theirs: ours.replace("_shexp", "") for theirs, ours in names.items()}
    found = re.fullmatch(r"model\.layers\.(\d+)\.(.*)", name)
    return f"blk.{found[1]}.{names[found[2]]}" if found and found[2] in names else None


def config_keys(config):
    experts = config.experts
    keys = {"num_experts_per_tok": experts.picks}
    if config.is_gemma:
        keys = {
            "num_experts": experts.count,
            "top_k_experts": experts.picks,
            "enable_moe_block": True,
        }
        return keys | {"moe_intermediate_size": experts.neurons}
    if config.family in ("mixtral", "granitemoe", "gpt_oss"):
        return keys | {"num_local_experts": experts.count, "intermediate_size": experts.neurons}
    keys |= {"moe_intermediate_size": experts.neurons, "norm_topk_prob": experts.normalized}
    if config.family == "glm4_moe":
        return keys | {
            "n_routed_experts": experts.count,
            "n_shared_experts": experts.shared_neurons // experts.neurons,
            "first_k_dense_replace": experts.dense_layers,
            "routed_scaling_factor": experts.scale,
            "use_qk_norm": config.head_norms,
            "num_nextn_predict_layers": 0,
        }
    if experts.shared_neurons:
        keys["shared_expert_intermediate_size"] = experts.shared_neurons
    return keys | {"num_experts": experts.count, "mlp_only_layers": [*range(experts.dense_layers)]}


def add_gguf_keys(writer, config):
    experts = config.experts
    writer.add_expert_count(experts.count)
    writer.add_expert_used_count(experts.picks)
    if config.family in ("mixtral", "granitemoe"):
        return
    writer.add_expert_feed_forward_length(experts.neurons)
    if config.family == "qwen2_moe" or config.delta_net:
        writer.add_expert_shared_feed_forward_length(experts.shared_neurons)
    if config.family == "glm4_moe":
        writer.add_expert_shared_count(experts.shared_neurons // experts.neurons)
        writer.add_leading_dense_block_count(experts.dense_layers)
        writer.add_expert_gating_func(gguf.ExpertGatingFuncType.SIGMOID)
        writer.add_expert_weights_scale(experts.scale)
        writer.add_expert_weights_norm(experts.normalized)
