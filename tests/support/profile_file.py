"""Reads, writes and applies profiles, from docs/reference/profiles.md alone."""

import functools
import hashlib
from dataclasses import dataclass, replace

import gguf
import numpy as np

from support.forward_pass import linear, linear_with_8_bit_inputs
from support.gguf_file import finish
from support.selection import SelectedReference

ALL, PREDICTOR, THRESHOLD = range(3)
QUALITIES = ("exact", "balanced", "fast")
KEY_TYPES = {
    int: gguf.GGUFValueType.INT64,
    float: gguf.GGUFValueType.FLOAT64,
    str: gguf.GGUFValueType.STRING,
}


def seal(data):
    return hashlib.sha256(data).hexdigest().encode()


@dataclass(frozen=True)
class Profile:
    keys: dict
    tensors: dict
    types: dict

    @classmethod
    def read(cls, path):
        data = path.read_bytes()
        assert data[-64:] == seal(data[:-64])
        reader = gguf.GGUFReader(path)
        assert reader.fields["GGUF.version"].contents() == 3
        fields = [field for name, field in reader.fields.items() if not name.startswith("GGUF.")]
        assert all(field.types == [KEY_TYPES[type(field.contents())]] for field in fields)
        return cls(
            {field.name: field.contents() for field in fields},
            {t.name: np.array(gguf.dequantize(t.data, t.tensor_type)) for t in reader.tensors},
            {t.name: t.tensor_type.name for t in reader.tensors},
        )

    def write(self, path):
        writer = gguf.GGUFWriter(path, "none")
        for name, value in self.keys.items():
            writer.add_key_value(name, value, KEY_TYPES[type(value)])
        for name, values in self.tensors.items():
            kind = gguf.GGMLQuantizationType[self.types[name]]
            writer.add_tensor(name, gguf.quantize(values.astype(np.float32), kind), raw_dtype=kind)
        data = finish(writer, path).read_bytes()
        path.write_bytes(data + seal(data))
        return path

    def with_keys(self, changes):
        return replace(self, keys=self.keys | changes)

    def by_layer(self, quality, key):
        prefix = f"{quality}.blk."
        return [v for k, v in self.keys.items() if k.startswith(prefix) and k.endswith(f".{key}")]

    def margins(self, quality, model, layer, x, multiply=linear):
        """[token, neuron]: positive where the neuron is selected. `multiply` is the predictor's."""

        def tensor(name):
            return self.tensors.get(f"blk.{layer}.{name}")

        selector = self.keys[f"{quality}.blk.{layer}.selector"]
        if selector == ALL:
            return np.ones((len(x), model.config.neurons))
        if selector == PREDICTOR:
            for part in ("predictor_reduce", "predictor_expand"):
                x = multiply(x, tensor(f"{part}.weight")) + tensor(f"{part}.bias")
        else:
            weights = tensor("lead_weights"), tensor("down_weights")
            x = model.ffn(layer).weighted_sizes(x, self.keys[f"blk.{layer}.up_leads"], *weights)
        return x - self.keys[f"{quality}.blk.{layer}.threshold"]


def hand_made(model, fingerprint, selector, *, up_leads=False, threshold=0.3):
    """Its selectors skip much, and with no regard for any budget."""
    config, random = model.config, np.random.default_rng(1)
    keys = {
        "general.type": "hearth-profile",
        "hearth.version": 1,
        "hearth.fingerprint": fingerprint,
        "hearth.tokens": 256,
        "hearth.dense_positions": 4,
        **{f"{quality}.mean_kl": 0.0 for quality in QUALITIES},
    }
    tensors = {"unknown": np.ones(3)}
    for layer in range(config.layers):
        magnitudes, lead_weights, down_weights = random.uniform(0.5, 1, (3, config.neurons))
        own = {"magnitudes": magnitudes}
        if selector == PREDICTOR:
            own["predictor_reduce.weight"] = random.normal(0, 0.1, (32, config.width))
            own["predictor_reduce.bias"] = random.normal(0, 0.5, 32)
            own["predictor_expand.weight"] = random.normal(0, 0.2, (config.neurons, 32))
            own["predictor_expand.bias"] = random.normal(0, 0.5, config.neurons)
        else:
            own["down_weights"] = down_weights
            own |= {"lead_weights": lead_weights} if config.family == "llama" else {}
        tensors |= {f"blk.{layer}.{name}": values for name, values in own.items()}
        keys[f"blk.{layer}.up_leads"] = int(up_leads)
        for quality in QUALITIES:
            prefix = f"{quality}.blk.{layer}"
            keys[f"{prefix}.selector"] = ALL if quality == "exact" else selector
            keys[f"{prefix}.threshold"] = threshold * (1 + layer / 4)
            keys[f"{prefix}.recall"] = 1.0
            tensors[f"{prefix}.selected"] = random.uniform(0.2, 1, config.neurons)
            tensors[f"{prefix}.fired"] = tensors[f"{prefix}.selected"] / 2
    return Profile(keys, tensors, dict.fromkeys(tensors, "F32"))


class SparseReference(SelectedReference):
    """Under a profile's selectors."""

    def __init__(self, model, profile, quality, tokens):
        quantized = "Q4_0" in profile.types.values()
        super().__init__(
            model,
            tokens,
            functools.partial(profile.margins, quality, model),
            selector_product=linear_with_8_bit_inputs if quantized else linear,
            dense_positions=profile.keys["hearth.dense_positions"],
        )
