"""An MTP head for a tiny model: its weights, its definition, and how files store it."""

from dataclasses import replace

import gguf
import numpy as np

from support.config_json import config_json
from support.delta_net import is_recurrent
from support.forward_pass import linear, norm, run_layer
from support.gguf_file import (
    add_config,
    add_tensor,
    architecture_of,
    finish,
    gguf_tensors,
    write_gguf,
)
from support.logits import chunked, hearth_logits
from support.model_folder import as_stored, write_files
from support.tiny_model import Draws, random_model, random_tokens

# In Qwen's folders, in GLM's, and in GGUF.
NAMES = {
    "join": ("fc", "eh_proj", "eh_proj"),
    "embedding_norm": ("pre_fc_norm_embedding", "enorm", "enorm"),
    "hidden_norm": ("pre_fc_norm_hidden", "hnorm", "hnorm"),
    "model.norm": ("norm", "shared_head.norm", "shared_head_norm"),
}
OWN_TABLES = {
    "model.embed_tokens": (None, "embed_tokens", "embed_tokens"),
    "lm_head": (None, "shared_head.head", "shared_head_head"),
}
TEXT, GUESSES = random_tokens(43), [7, 8]


def random_head(model):
    """A model of one layer. As GLM's do, it has tables of its own; Qwen's shares the model's."""
    config, draw = model.config, Draws(5)
    net = config.delta_net and replace(config.delta_net, attention_every=1)
    experts = config.experts and replace(config.experts, dense_layers=0)
    head = random_model(replace(config, layers=1, delta_net=net, experts=experts), seed=4)
    weights = {
        f"{name}.weight": draw.norm(config.width) for name in ("embedding_norm", "hidden_norm")
    }
    weights["join.weight"] = draw.matrix(config.width, 2 * config.width)
    if net:
        weights |= {f"{name}.weight": model.weights[f"{name}.weight"] for name in OWN_TABLES}
    return head.with_weights(weights)


def layer_of(head):
    return head.without("join").without("embedding_norm").without("hidden_norm")


def own_tensors(head, column):
    names = NAMES if head.config.delta_net else NAMES | OWN_TABLES
    return {
        f"{stored[column]}.weight": head.weights[f"{name}.weight"] for name, stored in names.items()
    }


def moved(tensors, old, new):
    return {new + name.removeprefix(old): x for name, x in tensors.items() if name.startswith(old)}


def add_head(writer, config, head, weight_type):
    prefix = f"blk.{config.layers}."
    writer.add_block_count(config.layers + 1)
    writer.add_nextn_predict_layers(1)
    if config.delta_net:
        recurrent = [is_recurrent(config, layer) for layer in range(config.layers)]
        writer.add_array(f"{writer.arch}.attention.recurrent_layers", [*recurrent, False])
    tensors = moved(gguf_tensors(layer_of(head)), "blk.0.", prefix)
    for name, values in (tensors | moved(own_tensors(head, 2), "", f"{prefix}nextn.")).items():
        add_tensor(writer, name, values, weight_type)


def write_gguf_with_head(path, model, head, weight_type="F32"):
    return write_gguf(
        path, model, weight_type, amend=lambda w: add_head(w, model.config, head, weight_type)
    )


def write_head_alone(path, config, head):
    writer = gguf.GGUFWriter(path, architecture_of(config))
    add_config(writer, config)
    add_head(writer, config, head, "F32")
    return finish(writer, path)


def write_folder_with_head(folder, model, head, **keys):
    config, layer = model.config, as_stored(layer_of(head), None, masks=False)
    if config.delta_net:
        own = {name: x - (x.ndim == 1) for name, x in own_tensors(head, 0).items()}
        tensors = moved(own, "", "mtp.") | moved(layer, "model.layers.0.", "mtp.layers.0.")
        keys["mtp_num_hidden_layers"] = 1
    else:
        prefix = f"model.layers.{config.layers}."
        tensors = moved(own_tensors(head, 1), "", prefix) | moved(layer, "model.layers.0.", prefix)
        keys["num_nextn_predict_layers"] = 1
    weights = as_stored(model, None, masks=False) | tensors
    return write_files(folder, config_json(config) | keys, weights, "F32", 1)


def head_logits(path, mtp=None, **options):
    """Of two drafts, after a prompt in several steps. The first is rejected whole."""
    steps = chunked(TEXT[:41], 25, first_output=41)
    steps += [
        [{"sequence": 0, "tokens": [token], "outputs": 1, "guesses": GUESSES}]
        for token in TEXT[41:]
    ]
    rows = hearth_logits(path, steps, mtp=str(mtp or path), hot_fraction=0.3, **options)
    return np.delete(rows, [3, 7], axis=0)  # The model's own.


def expected_head_logits(head, hidden_states, layer):
    """The same from the model's normed states for TEXT, and the head's layer as a function."""
    rows = []
    for length in (42, 43):
        tokens = TEXT[:length]
        states = np.pad(hidden_states[: length - 1], ((1, 0), (0, 0)))
        for guess in [*GUESSES, None]:
            embedded = head.weights["model.embed_tokens.weight"][tokens]
            both = np.hstack(
                [norm(embedded, head, "embedding_norm"), norm(states, head, "hidden_norm")]
            )
            own = norm(layer(linear(both, head.weights["join.weight"]))[-1:], head, "model.norm")
            rows.append(linear(own, head.weights["lm_head.weight"]))
            tokens, states = [*tokens, guess], np.vstack([states, own])
    return np.vstack(rows)


def reference_head_logits(model, head):
    x = model.weights["model.embed_tokens.weight"][TEXT].astype(np.float64)
    for layer in range(model.config.layers):
        x = run_layer(x, model, layer, linear, None, 0)
    states = norm(x, model, "model.norm")
    return expected_head_logits(head, states, lambda y: run_layer(y, head, 0, linear, None, 0))
