"""A tiny model's gated delta net: its weights, its definition, and how files store it."""

from dataclasses import dataclass

import numpy as np

from support.experts import sigmoid


@dataclass(frozen=True)
class DeltaNet:
    key_heads: int = 2
    value_heads: int = 6
    key_width: int = 32
    value_width: int = 64
    taps: int = 4
    attention_every: int = 3

    @property
    def sizes(self):
        """Of the queries, the keys and the values."""
        return [self.key_heads * self.key_width] * 2 + [self.value_heads * self.value_width]


def is_recurrent(config, layer):
    return config.delta_net is not None and (layer + 1) % config.delta_net.attention_every != 0


def random_delta_net(config, draw):
    """Under Qwen3.5's names. Some heads forget within a few tokens, and some hardly at all."""
    net, width = config.delta_net, config.width
    channels, values, heads = sum(net.sizes), net.sizes[2], net.value_heads
    weights = {
        "in_proj_qkv.weight": draw.matrix(channels, width),
        "in_proj_z.weight": draw.matrix(values, width),
        "in_proj_b.weight": draw.matrix(heads, width),
        "in_proj_a.weight": draw.matrix(heads, width),
        "conv1d.weight": draw.matrix(channels, net.taps)[:, None],
        "A_log": draw.random.permutation(np.linspace(-6, 0, heads, dtype=np.float32)),
        "dt_bias": draw.matrix(heads, 1)[:, 0],
        "norm.weight": 4 * draw.norm(net.value_width),
        "out_proj.weight": draw.matrix(width, values),
    }
    return {f"linear_attn.{name}": values for name, values in weights.items()}


def delta_net_output(model, layer, x, multiply):
    net, length = model.config.delta_net, len(x)

    def weight(name):
        return model.weights[f"model.layers.{layer}.linear_attn.{name}"]

    raw, gate, beta, alpha = (
        multiply(x, weight(f"in_proj_{part}.weight")) for part in ("qkv", "z", "b", "a")
    )
    padded, taps = np.pad(raw, ((net.taps - 1, 0), (0, 0))), weight("conv1d.weight")[:, 0].T
    mixed = sum(tap * padded[i : i + length] for i, tap in enumerate(taps))
    query, key, value = np.split(mixed * sigmoid(mixed), np.cumsum(net.sizes[:2]), axis=1)

    def unit_heads(rows):
        heads = rows.reshape(length, net.key_heads, -1)
        heads = heads / np.sqrt((heads * heads).sum(axis=-1, keepdims=True) + 1e-6)
        return heads.repeat(net.value_heads // net.key_heads, axis=1)

    query, key = unit_heads(query) / net.key_width**0.5, unit_heads(key)
    value = value.reshape(length, net.value_heads, -1)
    decay = np.exp(-np.exp(weight("A_log")) * np.logaddexp(0, alpha + weight("dt_bias")))
    state, output = np.zeros((net.value_heads, net.key_width, net.value_width)), 0 * value
    for t in range(length):
        state *= decay[t, :, None, None]
        error = value[t] - np.einsum("hkv,hk->hv", state, key[t])
        state += np.einsum("hk,hv->hkv", key[t], sigmoid(beta[t, :, None]) * error)
        output[t] = np.einsum("hkv,hk->hv", state, query[t])
    output /= np.sqrt((output * output).mean(axis=-1, keepdims=True) + model.config.norm_epsilon)
    gated = (output * weight("norm.weight")).reshape(length, -1) * gate * sigmoid(gate)
    return multiply(gated, weight("out_proj.weight"))


def by_key_head(parts, net):
    """Qwen3-Next stacks each key head's share of these matrices in turn."""
    width = parts[0].shape[1]
    shares = [part.reshape(net.key_heads, -1, width) for part in parts]
    return np.concatenate(shares, axis=1).reshape(-1, width)


def prefixes(weights):
    return [name.removesuffix("linear_attn.A_log") for name in weights if name.endswith("A_log")]


def as_qwen3_next(weights, net):
    weights = dict(weights)
    for prefix in prefixes(weights):
        stem = f"{prefix}linear_attn.in_proj_"
        qkv, z, b, a = (weights.pop(f"{stem}{part}.weight") for part in ("qkv", "z", "b", "a"))
        parts = [*np.split(qkv, np.cumsum(net.sizes[:2])), z]
        weights[f"{stem}qkvz.weight"] = by_key_head(parts, net)
        weights[f"{stem}ba.weight"] = by_key_head([b, a], net)
    return weights


def take_gguf_tensors(weights, config):
    """Removes the delta nets from `weights`, and returns them as a GGUF holds them."""
    net, is_next, tensors = config.delta_net, config.family == "qwen3_next", {}

    def cycled(rows, start=0):
        """Outside Qwen3-Next, the value heads take the key heads in turn."""
        heads = rows[start:].reshape(net.key_heads, net.value_heads // net.key_heads, -1)
        turns = (heads if is_next else heads.swapaxes(0, 1)).reshape(rows[start:].shape)
        return np.concatenate([rows[:start], turns])

    for prefix in prefixes(weights):
        stem = f"{prefix}linear_attn."
        own = {n.removeprefix(stem): weights.pop(n) for n in list(weights) if n.startswith(stem)}
        beta, alpha = cycled(own["in_proj_b.weight"]), cycled(own["in_proj_a.weight"])
        stored = {
            "attn_qkv.weight": cycled(own["in_proj_qkv.weight"], 2 * net.sizes[0]),
            "attn_gate.weight": cycled(own["in_proj_z.weight"]),
            "ssm_conv1d.weight": cycled(own["conv1d.weight"][:, 0], 2 * net.sizes[0]),
            "ssm_a": -np.exp(cycled(own["A_log"])),
            "ssm_dt.bias": cycled(own["dt_bias"]),
            "ssm_norm.weight": own["norm.weight"],
            "ssm_out.weight": cycled(own["out_proj.weight"].T).T.copy(),
        }
        if is_next:
            stored["ssm_ba.weight"] = by_key_head([beta, alpha], net)
        elif config.experts:
            stored |= {"ssm_beta.weight": beta, "ssm_alpha.weight": alpha}
        else:
            inputs = [stored.pop(f"attn_{part}.weight") for part in ("qkv", "gate")]
            stored["attn_qkv_gate.weight"] = np.concatenate(inputs)
            stored["ssm_beta_alpha.weight"] = np.concatenate([beta, alpha])
        tensors |= {prefix.replace("model.layers", "blk") + n: x for n, x in stored.items()}
    return tensors


def delta_net_keys(config):
    net = config.delta_net
    kinds = ["linear" if is_recurrent(config, i) else "full" for i in range(config.layers)]
    return {
        "linear_num_key_heads": net.key_heads,
        "linear_num_value_heads": net.value_heads,
        "linear_key_head_dim": net.key_width,
        "linear_value_head_dim": net.value_width,
        "linear_conv_kernel_dim": net.taps,
        "layer_types": [f"{kind}_attention" for kind in kinds],
    }


def add_delta_net_keys(writer, config):
    net = config.delta_net
    writer.add_ssm_group_count(net.key_heads)
    writer.add_ssm_time_step_rank(net.value_heads)
    writer.add_ssm_state_size(net.key_width)
    writer.add_ssm_inner_size(net.sizes[2])
    writer.add_ssm_conv_kernel(net.taps)
    recurrent = [is_recurrent(config, layer) for layer in range(config.layers)]
    writer.add_array(f"{writer.arch}.attention.recurrent_layers", recurrent)
