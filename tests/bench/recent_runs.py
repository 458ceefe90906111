"""The experiments on recurrent hybrids, gpt-oss and the IQ types, and their table."""

from collections.abc import Callable
from functools import partial

from gguf import GGMLQuantizationType as Kind

import speed_tables
from engines import Json, Work
from model_files import GRID_TYPES
from session import Session
from speed_runs import DENSE, pair
from speed_tables import Comparison, Results

MODELS = {
    "35b": ("Qwen3.6-35B-A3B", "Q4_K_M"),
    "27b": ("Qwen3.8-27B", "Q4_K_M"),
    "oss": ("gpt-oss-20b", "MXFP4"),
}
# Each kind of work, its words, and the least gain on a model.
WORKS = {"decode": ("decode", 1.15), "prompt": ("a prompt of {tokens} tokens", 1.5)}


def on_model(name: str, kind: str, session: Session) -> Json:
    shape, model = session.files.models.recent[name], session.files.recent(name)
    # A dense model takes so much longer that a part of the work times it as well.
    share = 1 if shape.experts else 4
    work = Work(model, 1, max(1, 2 * session.sizes.decode // share))
    if kind == "prompt":
        work = Work(model, session.sizes.prompt // share, 0)
    label = f"{MODELS[name][0]}'s shape† with {shape.layers} layers, {MODELS[name][1]}"
    return pair(session, work, DENSE) | {"model": label, "tokens": work.prompt}


def on_type(weights: Kind, kind: str, session: Session) -> Json:
    model = session.files.of_one_type(weights)
    work = Work(model, 1, session.sizes.decode)
    if kind == "prompt":
        work = Work(model, session.sizes.prompt // 4, 0)
    return pair(session, work, DENSE) | {"model": f"{weights.name}†", "tokens": work.prompt}


EXPERIMENTS: dict[str, Callable[[Session], Json]] = {
    **{f"{name}-{kind}": partial(on_model, name, kind) for name in MODELS for kind in WORKS},
    **{
        f"{weights.name.lower()}-{kind}": partial(on_type, weights, kind)
        for weights in GRID_TYPES
        for kind in WORKS
    },
}


def comparison(experiment: str) -> Comparison:
    name, _, kind = experiment.partition("-")
    work, least = WORKS[kind]
    return Comparison(experiment, f"{work}, {{model}}", least if name in MODELS else 1)


def section(results: Results) -> str:
    return speed_tables.against_peer(results, [comparison(name) for name in EXPERIMENTS])
