"""What the programs answer. freeze.py records it of the released ones, and the tests compare."""

import hashlib
import json
import shutil

from google.protobuf.json_format import MessageToDict

from compat import formats, weights
from compat.client import Stub, listening, wait_for
from compat.folder_models import FOLDERS, LAYERS, NEURONS
from compat.gguf_models import GGUFS
from compat.programs import BIN, ON_HOST, RELEASED, pick, report

MODELS = {f"gguf {name}": model for name, model in GGUFS.items()}
MODELS |= {f"folder {name}": model for name, model in FOLDERS.items()}
PROFILE, RECORDING = RELEASED / "relu.profile", RELEASED / "relu.recording"
QUALITIES = ("exact", "balanced", "fast")


def write_text(folder):
    path = folder / "text"
    codes = weights.integers("text", 4096) % 32
    path.write_text("".join("abcdefghijklmnopqrstuvwxyz,.    "[code] for code in codes))
    return path


def write_dense_profile(folder, model, fingerprint):
    """The least profile of version 1: it selects every neuron."""
    keys = {"general.type": "hearth-profile", "hearth.version": 1, "hearth.tokens": 256}
    keys |= {"hearth.fingerprint": fingerprint, "hearth.dense_positions": 4}
    keys |= {f"{quality}.mean_kl": 0.0 for quality in QUALITIES}
    names = []
    for layer in range(getattr(model, "layers", LAYERS)):
        keys[f"blk.{layer}.up_leads"] = 0
        names.append(f"blk.{layer}.magnitudes")
        for mode in (f"{quality}.blk.{layer}" for quality in QUALITIES):
            keys |= {f"{mode}.selector": 0, f"{mode}.threshold": 0.0, f"{mode}.recall": 1.0}
            names += [f"{mode}.selected", f"{mode}.fired"]
    ones = weights.stored([1] * getattr(model, "neurons", NEURONS))
    data = formats.gguf(keys, dict.fromkeys(names, ones), wide=True)
    path = folder / "dense.profile"
    path.write_bytes(data + hashlib.sha256(data).hexdigest().encode())
    return path


def eval_arguments(folder, path, quality, tokens=256):
    text = ("--text", write_text(folder), "--tokens", tokens, "-c", 64)
    return ("eval", path, *text, "--quality", quality, "--hot-fraction", 0.3, *ON_HOST)


def observe_model(folder, path, profile):
    arguments = eval_arguments(folder, path, "exact", tokens=24)
    return report(*arguments, "--profile", profile)["exact_perplexity"]


def observe_quality(folder, path, quality, *options):
    result = report(*eval_arguments(folder, path, quality), *options)
    measures = ("mean_kl", "perplexity", "fired_share", "gpu_load_share")
    return pick(result, "quality", "tokens", "hot_neurons", "cold_neurons", *measures)


def observe_summary(folder, path):
    """Finding the profile there, `prepare` only describes it."""
    copy = shutil.copy(PROFILE, folder)
    result = report("prepare", path, "--if-missing", "-o", copy, *ON_HOST)
    keys = ("mean_kl", "ffn_bytes_share", "predictor_layers", "threshold_layers", "least_recall")
    modes = {quality: pick(result[quality], *keys) for quality in QUALITIES}
    return pick(result, "fingerprint", "tokens", "predictor_ranks") | modes


def replay(path, side):
    replayed = ("--replay", RECORDING, "--only", side)
    return report("bench", path, "--profile", PROFILE, *replayed, *ON_HOST)


def work_of(result):
    work = pick(result, "quality", "hot_neurons", "cold_neurons", "model_bytes")
    for phase in ("prefill_components", "components"):
        work[phase] = {part["name"]: part["bytes_per_token"] for part in result[phase]}
    return work


def as_json(message, *left_out):
    values = MessageToDict(message, preserving_proto_field_name=True)
    return {name: value for name, value in values.items() if name not in left_out}


def call_each_rpc(stub):
    sampling = {"temperature": 0, "top_k": 0, "top_p": 1, "min_p": 0, "seed": 1}
    sampling |= {"repetition_penalty": 1.25, "presence_penalty": 0.5, "frequency_penalty": 0.25}
    # Only letters are written, so that the text says something.
    sampling["logit_bias"] = dict.fromkeys(range(64, 90), 50)
    common = {"sampling": sampling, "max_tokens": 6, "ignore_eos": True, "user": "one"}
    chat = {"messages": [{"role": "user", "content": "the other one"}]}
    requests = {
        "prompt": {"prompt": "the thing", "logprobs": 1, "prompt_logprobs": 0},
        "tokens": {"token_ids": [5, 60, 200], "stop_token_ids": list(range(64, 77))},
        "chat": chat | {"template_arguments_json": '{"speaker": "in"}', "stop": ["vg", "zz"]},
    }
    seen = {}
    for name, fields in requests.items():
        answer = stub.call("Generate", **common, **fields)
        pieces = stub.call("GenerateStream", **common, **fields)
        assert "".join(piece.text for piece in pieces) == answer.text
        assert pieces[-1].finish_reason == answer.finish_reason
        assert answer.timings.prefill_seconds > 0
        seen[name] = as_json(answer, "timings")
    for name, plain in (("special", False), ("plain", True)):
        seen[name] = as_json(stub.call("Tokenize", text="the end<|im_end|>", no_special=plain))
    seen["text"] = as_json(stub.call("Detokenize", token_ids=seen["plain"]["token_ids"]))
    seen["model"] = as_json(stub.call("GetModelInfo"), "name")
    stats = as_json(stub.call("GetStats"))
    seen["stats"] = pick(stats, "ready", "started_prompt_tokens")
    trace = "".join(piece.json for piece in stub.call("Trace", seconds=0.01))
    assert json.loads(trace)
    return seen


def observe_server(folder, path):
    socket = folder / "socket"
    addresses = ("--grpc", f"unix:{socket}", "--http", "127.0.0.1:0")
    options = ("--quality", "exact", "--hot-fraction", 0.3, "-c", 64, *ON_HOST, *addresses)
    with listening(socket, BIN / "hearth", "serve", path, *options) as (process, channel):
        health, serving = Stub(channel, "grpc.health.v1.Health"), 1
        wait_for(lambda: health.call("Check", service="readiness").status == serving, process)
        return call_each_rpc(Stub(channel, "hearth.v1.Inference"))
