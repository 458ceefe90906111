"""The experiments on mixtures of experts, and their table."""

import json
from collections.abc import Callable
from functools import partial
from statistics import median

import gguf

import speed_tables
from engines import Json, Work, run
from memory_run import DECODED_TOKENS, measure_memory
from report import Target, mib, spread, target_table
from session import Session
from speed_runs import SEQUENCES, pair
from speed_tables import Comparison, Results

MODELS = {"granite": True, "mixture": False}  # Whether its weights are real.
MOST_OF_FILE = 1.1
LEAST_OF_BANDWIDTH = 0.7


def name_of(session: Session, real: bool) -> str:
    models = session.files.models
    shape = f"Qwen3-30B-A3B's shape† with {models.mixture.layers} layers"
    return models.real_mixture.rpartition("/")[2] if real else shape


def against_peer(real: bool, kind: str, session: Session) -> Json:
    sizes, model = session.sizes, session.files.mixture(real)
    decode = sizes.decode * (4 if real else 2)
    work = {
        "decode": Work(model, 1, decode),
        "prompt": Work(model, sizes.prompt, 0),
        "batch": Work(model, 1, decode // 3, SEQUENCES),
    }[kind]
    return pair(session, work) | {"model": name_of(session, real), "tokens": work.prompt}


def memory(real: bool, session: Session) -> Json:
    model, context, hearth = session.files.mixture(real), session.sizes.prompt, session.hearth
    words = b" a" * (context - DECODED_TOKENS) if real else None
    use = measure_memory(
        hearth.program, model, hearth.threads, context, hot_fraction=1, prompt=words
    )
    sizes = [
        tensor.shape[1]
        for tensor in gguf.GGUFReader(model).tensors
        if tensor.name.endswith(("attn_k.weight", "attn_v.weight"))
    ]
    return {
        "model": name_of(session, real),
        "peak_bytes": sum(use.peak_rss.values()),
        "file_bytes": model.stat().st_size,
        "kv_bytes": 2 * context * int(sum(sizes)),
    }


def misses(session: Session) -> Json:
    program = session.hearth.program.with_name("hearth-bench-misses")
    return {"rounds": json.loads(run(program, session.hearth.threads, session.sizes.rounds))}


EXPERIMENTS: dict[str, Callable[[Session], Json]] = {
    **{
        f"{name}-{kind}": partial(against_peer, real, kind)
        for name, real in MODELS.items()
        for kind in ("decode", "prompt", "batch")
    },
    **{f"{name}-memory": partial(memory, real) for name, real in MODELS.items()},
    "misses": misses,
}
COMPARISONS = tuple(
    Comparison(f"{name}-{kind}", f"{work}, {{model}}", least)
    for name in MODELS
    for kind, work, least in (
        ("decode", "decode", 1.15),
        ("prompt", "a prompt of {tokens} tokens", 1.5),
        ("batch", "eight sequences at once", 1.5),
    )
)


def memory_target(result: Json) -> Target:
    peak, file, cache = (result[f"{key}_bytes"] for key in ("peak", "file", "kv"))
    measured = (
        f"{mib(peak)}: the KV cache's {mib(cache)}, and {(peak - cache) / file:.2f} times the file"
    )
    return Target(f"peak RSS, {result['model']}", measured, peak <= MOST_OF_FILE * file + cache)


def miss_target(rounds: list[Json]) -> Target:
    shares = [each["awake_bytes_per_s"] / each["memory_bytes_per_s"] for each in rounds]
    gains = [each["awake_bytes_per_s"] / each["asleep_bytes_per_s"] for each in rounds]
    rate = median(each["memory_bytes_per_s"] for each in rounds) / 1e9
    return Target(
        "a CPU worker on two misses of that shape†, with 300 µs between layers",
        f"{spread(shares, '.0%')} of the memory's {rate:.1f} GB/s; "
        f"{spread(gains)} times its rate when its threads may sleep",
        median(shares) >= LEAST_OF_BANDWIDTH,
    )


def section(results: Results) -> str:
    targets = [
        memory_target(results[key]) for name in MODELS if (key := f"{name}-memory") in results
    ]
    if "misses" in results:
        targets.append(miss_target(results["misses"]["rounds"]))
    parts = [
        speed_tables.against_peer(results, COMPARISONS),
        target_table(targets) if targets else "",
    ]
    return "\n\n".join(filter(None, parts))
