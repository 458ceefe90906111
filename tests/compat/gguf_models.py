"""A tiny GGUF of each family, and of each feature that enters the fingerprint."""

from dataclasses import dataclass, field
from itertools import cycle

from compat import formats, tokenizer, weights

HEADS, KV_HEADS, CONTEXT = 4, 2, 64
PLAIN = ("falcon", "gpt2", "opt")  # With layer norms and no gate.
LEARNED = {"gpt2": CONTEXT, "opt": CONTEXT + 2}


@dataclass(frozen=True)
class Gguf:
    family: str
    keys: dict = field(default_factory=dict)
    extra: dict = field(default_factory=dict)  # More tensors' shapes; {} is a layer's number.
    types: tuple = ("F32",)  # The matrices take them in turn.
    layers: int = 2
    width: int = 64
    neurons: int = 256
    tied: bool = False
    powerinfer: bool = False

    @property
    def kv_heads(self):
        return HEADS if self.family in LEARNED else KV_HEADS

    def layer_shapes(self):
        family, width, neurons = self.family, self.width, self.neurons
        kv_width = self.kv_heads * width // HEADS
        parts = {"attn_norm": (width,), "attn_output": (width, width), "ffn_up": (neurons, width)}
        if family in ("phi3", "falcon", "gpt2"):
            parts["attn_qkv"] = (width + 2 * kv_width, width)
        else:
            parts["attn_q"] = (width, width)
            parts["attn_k"] = parts["attn_v"] = (kv_width, width)
        if family != "falcon":
            parts["ffn_norm"] = (width,)
        if family == "phi3":
            parts["ffn_up"] = (2 * neurons, width)
        elif family not in PLAIN:
            parts["ffn_gate"] = (neurons, width)
        if family in ("qwen3", "gemma3"):
            parts["attn_q_norm"] = parts["attn_k_norm"] = (width // HEADS,)
        if family == "gemma3":
            parts["post_attention_norm"] = parts["post_ffw_norm"] = (width,)
        down = "ffn_down_t" if self.powerinfer else "ffn_down"
        parts[down] = (neurons, width) if self.powerinfer else (width, neurons)

        biased = {"qwen2": ("attn_q", "attn_k", "attn_v"), "falcon": ("attn_norm",)}
        shapes = {f"{part}.weight": shape for part, shape in parts.items()}
        for part in parts if family in LEARNED else biased.get(family, ()):
            shapes[f"{part}.bias"] = (width,) if part == down else parts[part][:1]
        if self.powerinfer:
            shapes |= {"fc1.weight": (32, width), "fc2.weight": (neurons, 32)}
        return shapes

    def shapes(self):
        table = (len(tokenizer.TOKENS), self.width)
        shapes = {"token_embd.weight": table, "output_norm.weight": (self.width,)}
        if not self.tied:
            shapes["output.weight"] = table
        if self.family in PLAIN:
            shapes["output_norm.bias"] = (self.width,)
        if self.family in LEARNED:
            shapes["position_embd.weight"] = (LEARNED[self.family], self.width)
        own = {f"blk.{{}}.{name}": shape for name, shape in self.layer_shapes().items()}
        for layer in range(self.layers):
            shapes |= {name.format(layer): shape for name, shape in (own | self.extra).items()}
        return shapes

    def write(self, folder):
        epsilon = "layer_norm_epsilon" if self.family in PLAIN else "layer_norm_rms_epsilon"
        own = {
            "block_count": self.layers,
            "embedding_length": self.width,
            "feed_forward_length": self.neurons,
            "context_length": LEARNED.get(self.family, 4 * CONTEXT),
            "attention.head_count": HEADS,
            "attention.head_count_kv": self.kv_heads,
            f"attention.{epsilon}": 1e-5,
            **self.keys,
        }
        keys = {"general.architecture": self.family, **tokenizer.GGUF_KEYS}
        keys |= {f"{self.family}.{name}": value for name, value in own.items()}
        types = cycle(self.types)
        tensors = {
            name: weights.draw(name, shape, next(types) if len(shape) == 2 else "F32")
            for name, shape in self.shapes().items()
        }
        path = folder / "model.gguf"
        path.write_bytes(formats.gguf(keys, tensors, b"PWRI" if self.powerinfer else b"GGUF"))
        return path


def stretched(kind):
    scaling = {"type": kind, "factor": 4.0, "original_context_length": CONTEXT}
    return {"rope.freq_base": 5000.0} | {f"rope.scaling.{k}": v for k, v in scaling.items()}


GEMMA = {"attention.sliding_window": 8, "rope.freq_base_swa": 300.0}
LONGROPE = {"rope.scaling.original_context_length": 16, "rope.scaling.attn_factor": 1.25}
GGUFS = {
    "llama": Gguf("llama"),
    "llama, every type": Gguf("llama", types=tuple(formats.TYPES), width=256),
    "llama, divisors": Gguf("llama", extra={"rope_freqs.weight": (8,)}),
    "llama, yarn": Gguf("llama", stretched("yarn")),
    "bamboo": Gguf("bamboo"),
    "qwen2": Gguf("qwen2", tied=True),
    "qwen3": Gguf("qwen3"),
    "phi3": Gguf(
        "phi3",
        LONGROPE | {"rope.dimension_count": 12, "attention.sliding_window": 8},
        {"rope_factors_long.weight": (6,), "rope_factors_short.weight": (6,)},
    ),
    "gemma3": Gguf("gemma3", stretched("linear") | GEMMA, layers=6, neurons=32, tied=True),
    "falcon": Gguf("falcon"),
    "falcon, two norms": Gguf(
        "falcon", extra={f"blk.{{}}.attn_norm_2.{part}": (64,) for part in ("weight", "bias")}
    ),
    "gpt2": Gguf("gpt2", tied=True),
    "powerinfer llama": Gguf("llama", types=("Q4_0",), powerinfer=True),
    **{f"powerinfer {name}": Gguf(name, powerinfer=True) for name in ("bamboo", "falcon", "opt")},
}
