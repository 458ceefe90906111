"""A tiny model's mixture of experts: its weights, its definition, and how files store it."""

import re
from dataclasses import dataclass

import gguf
import numpy as np

PARTS = ("gate", "up", "down")
SELECTION_BIAS = "mlp.gate.e_score_correction_bias"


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
    if config.family == "qwen2_moe":
        weights["mlp.shared_expert_gate.weight"] = draw.matrix(1, width)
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
    if model.config.family == "glm4_moe":
        scores = sigmoid(logits)
    else:
        scores = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    keys = scores + model.weights.get(f"{prefix}.{SELECTION_BIAS}", 0)
    weights = np.where(keys >= np.sort(keys)[:, [-experts.picks]], scores, 0)
    return (
        experts.scale * weights / (weights.sum(axis=1, keepdims=True) if experts.normalized else 1)
    )


def mixture_output(model, layer, x, multiply):
    def output(name):
        return model.ffn(layer, f"{name}.").output(x, multiply=multiply)

    weights = route(model, layer, x)
    total = sum(weights[:, [i]] * output(f"experts.{i}") for i in range(weights.shape[1]))
    if not model.config.experts.shared_neurons:
        return total
    gate = model.weights.get(f"model.layers.{layer}.mlp.shared_expert_gate.weight")
    return total + output("shared_expert") * (1 if gate is None else sigmoid(x @ gate.T))


def stacked(weights, fused):
    """With `experts.gate_proj` and so on in place of each expert's own matrices."""
    result = {}
    for name, values in weights.items():
        if found := re.fullmatch(r"(.*experts)\.\d+\.(\w+)\.weight", name):
            result.setdefault(f"{found[1]}.{found[2]}", []).append(values)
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
}
GGUF_NAMES = {
    "mlp.gate.weight": "ffn_gate_inp.weight",
    "mlp.shared_expert_gate.weight": "ffn_gate_inp_shexp.weight",
    SELECTION_BIAS: "exp_probs_b.bias",
    **{f"mlp.experts.{part}_proj": f"ffn_{part}_exps.weight" for part in (*PARTS, "gate_up")},
    **{f"mlp.shared_expert.{part}_proj.weight": f"ffn_{part}_shexp.weight" for part in PARTS},
}


def in_folder(weights, config):
    if config.experts.fused or config.family == "granitemoe":
        weights = stacked(weights, fused=True)
    for old, new in PUBLISHED_NAMES.get(config.family, {}).items():
        weights = {name.replace(old, new): values for name, values in weights.items()}
    return weights


def gguf_name(name, config):
    """None unless the tensor of stacked() has a name that only these families give it."""
    names = GGUF_NAMES
    if config.family == "glm4_moe":
        names = names | {"post_attention_layernorm.weight": "post_attention_norm.weight"}
    found = re.fullmatch(r"model\.layers\.(\d+)\.(.*)", name)
    return f"blk.{found[1]}.{names[found[2]]}" if found and found[2] in names else None


def config_keys(config):
    experts = config.experts
    keys = {"num_experts_per_tok": experts.picks}
    if config.family in ("mixtral", "granitemoe"):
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
    if config.family == "qwen2_moe":
        writer.add_expert_shared_feed_forward_length(experts.shared_neurons)
    if config.family == "glm4_moe":
        writer.add_expert_shared_count(experts.shared_neurons // experts.neurons)
        writer.add_leading_dense_block_count(experts.dense_layers)
        writer.add_expert_gating_func(gguf.ExpertGatingFuncType.SIGMOID)
        writer.add_expert_weights_scale(experts.scale)
        writer.add_expert_weights_norm(experts.normalized)
