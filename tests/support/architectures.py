"""A tiny model for each supported architecture and variant."""

from dataclasses import replace

import numpy as np

from support.delta_net import DeltaNet
from support.experts import Experts
from support.tiny_model import OPT, Config, random_model

ORIGINAL = "original_max_position_embeddings"
LINEAR = {"rope_type": "linear", "factor": 4.0}
# Some pairs lie on either side of each ramp, and some on it.
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    ORIGINAL: 64,
}
YARN = {"rope_type": "yarn", "factor": 4.0, ORIGINAL: 512}
LONGROPE = {
    "rope_type": "longrope",
    "short_factor": np.linspace(1, 2, 9).tolist(),
    "long_factor": np.linspace(1.5, 12, 9).tolist(),
    ORIGINAL: 64,
}
WINDOW = 21  # Shorter than a KV page, and than the steps of the tests.

# GGUF has no keys for Gemma's pattern of layers, nor for Falcon's RoPE base and count of neurons.
GEMMA3 = Config(
    family="gemma3_text",
    layers=6,
    width=64,
    neurons=96,
    heads=2,
    kv_heads=1,
    head_width=48,
    tied=True,
    activation="gelu_tanh",
    rope_scaling=LINEAR,
    window=WINDOW,
    global_layers=(5,),
    local_rope_base=300.0,
)
FALCON = Config(
    family="falcon", neurons=384, kv_heads=1, activation="gelu", rope_base=10000.0, context=2048
)
GRANITE = Config(
    family="granite",
    tied=True,
    embedding_scale=0.6,
    branch_scale=0.3,
    logit_divisor=3.0,
    query_scalar=64,
)
GEMMA4 = replace(
    GEMMA3,
    family="gemma4_text",
    layers=3,
    heads=4,
    kv_heads=2,
    head_width=32,
    query_scalar=1,
    rope_scaling={"rope_type": "proportional", "partial_rotary_factor": 0.25},
    global_layers=(2,),
    global_heads=(2, 64),
    logit_cap=9.0,
)
QWEN35 = Config(
    family="qwen3_5_text", layers=3, head_width=32, rotary_share=0.5, delta_net=DeltaNet()
)
GPT_OSS = Config(
    family="gpt_oss",
    head_width=64,
    activation="clamped_silu",
    attention_bias=True,
    rope_scaling=YARN | {"truncate": False},
    context=2048,
    window=WINDOW,
    global_layers=(1,),
    experts=Experts(),
)

QWEN3_MOE = Config(family="qwen3_moe", head_width=32, experts=Experts())
GLM = Config(
    family="glm4_moe",
    layers=3,
    rotary_share=0.5,
    attention_bias=True,
    experts=Experts(shared_neurons=64, scale=1.5, dense_layers=1),
)
# These are apart from the rest, since they have no profiles, and are tried at several splits.
MIXTURES_IN_GGUF = {
    "qwen3-moe": QWEN3_MOE,
    "qwen2-moe": Config(family="qwen2_moe", experts=Experts(shared_neurons=96, normalized=False)),
    "mixtral": Config(family="mixtral", experts=Experts(count=8, picks=2)),
    "granite-moe": replace(GRANITE, family="granitemoe", experts=Experts()),
    "glm4-moe": GLM,
    "qwen35-moe": replace(QWEN35, family="qwen3_5_moe_text", experts=Experts(shared_neurons=96)),
    "qwen3-next": replace(QWEN35, family="qwen3_next", experts=Experts(shared_neurons=96)),
    "gpt-oss": GPT_OSS,
    "gemma4-moe": replace(
        GEMMA4,
        global_heads=(1, 64),
        keys_as_values=True,
        experts=Experts(shared_neurons=96, fused=True),
    ),
}
MIXTURES = MIXTURES_IN_GGUF | {
    "qwen3-moe-unnormalized": replace(QWEN3_MOE, experts=Experts(normalized=False, dense_layers=1)),
    "glm4-moe-head-norms": replace(GLM, head_norms=True),
}

# What a GGUF can describe, as well as a folder.
IN_GGUF = {
    "llama3-rope": Config(rope_scaling=LLAMA3),
    "linear-rope": Config(rope_scaling=LINEAR),
    "yarn-rope": Config(rope_scaling=YARN, context=2048),
    "attention-bias": Config(attention_bias=True),
    "qwen2": Config(family="qwen2", tied=True),
    "qwen3": Config(family="qwen3", head_width=32),
    "phi4": Config(family="phi3"),
    "phi4-mini": Config(family="phi3", tied=True, rotary_share=0.75, rope_scaling=LONGROPE),
    "gemma3": GEMMA3,
    "gemma4": GEMMA4,
    "qwen35": QWEN35,
    "mistral3": Config(
        family="ministral3",
        rope_scaling=YARN | {ORIGINAL: 32, "factor": 64.0, "mscale": 1.0, "mscale_all_dim": 1.0},
        context=2048,
        query_growth=0.4,
    ),
    "smollm3": Config(family="smollm3", layers=4, tied=True, unrotated_every=4),
    "granite": GRANITE,
    "falcon-7b": replace(FALCON, tied=True),
    "falcon-40b": replace(FALCON, heads=6, kv_heads=2, head_width=16, two_norms=True),
}
IN_TRANSFORMERS = IN_GGUF | {
    "yarn-options": Config(
        rope_scaling=YARN | {"beta_fast": 4.0, "beta_slow": 2.0, "attention_factor": 1.4},
        context=2048,
    ),
    "mistral": Config(family="mistral", window=WINDOW),
    "qwen2-window": Config(family="qwen2", window=WINDOW, global_layers=(0,)),
    "gemma3-scalar": replace(GEMMA3, layers=3, global_layers=(1,), query_scalar=24),
    "opt-350m": replace(OPT, post_norm=True, embedding_width=64),
    "relu": Config(activation="relu"),
}
ARCHITECTURES = IN_TRANSFORMERS | {
    "fatrelu": Config(family="sparsellama", activation="fatrelu"),
    "bamboo": Config(family="bamboo", activation="drelu", window=WINDOW),
}


def far_reaching_model():
    """One narrow layer with Llama 3.1's RoPE, whose sharp attention singles out distant keys."""
    scaling = LLAMA3 | {ORIGINAL: 8192}
    sizes = {"layers": 1, "width": 32, "neurons": 32, "heads": 1, "kv_heads": 1, "head_width": 32}
    model = random_model(Config(**sizes, rope_base=500000.0, rope_scaling=scaling))
    query = "model.layers.0.self_attn.q_proj.weight"
    return model.with_weights({query: 3 * model.weights[query]})


def gelu_tail_model():
    """A Falcon whose neurons all lie near -3.5, where GELU's approximation is off by a quarter."""
    model, prefix = random_model(replace(FALCON, layers=1)), "model.layers.0"
    names = ("input_layernorm.weight", "input_layernorm.bias", "mlp.up_proj.weight")
    scale, shift, up = (model.weights[f"{prefix}.{name}"] for name in names)
    up /= 10
    scale[0], shift[0], up[:, 0] = 0, 1, -3.5
    model.weights[f"{prefix}.mlp.down_proj.weight"] *= 2000
    return model
