"""The experiments on start-up, memory, fewer cores and more load."""

import contextlib
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from pathlib import Path

import gguf

import report
import serving
from engines import BenchError, Json, Work, words
from machine import quota_of_one_cpu, taskset
from memory_run import cached_bytes, measure_memory, proc_number, process_family
from model_files import short_name
from serving_clients import Question, serve
from session import Session

GROWTH = 10
CLIENTS = 8
CLIENT_TOKENS = 8  # Of each client's prompt, and of its answer.


def first_token(session: Session, model: Path) -> Json:
    if cached_bytes(model) < model.stat().st_size:
        with model.open("rb") as file:
            while file.read(1 << 24):
                pass
    question = ["--raw", "-p", "Hello", "-n", 1, "--ignore-eos", "--json"]
    command = words(session.hearth.program, "run", model, *question, *session.hearth.on_host)
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        if not process.stdout.readline():
            raise BenchError(f"hearth run exited with {process.wait()}")
        return {"seconds": time.perf_counter() - began}


def start(session: Session) -> Json:
    return session.rounds({"hearth": partial(first_token, session, session.files.random())})


def memory(session: Session) -> Json:
    model, context = session.files.random(), session.sizes.prompt
    use = measure_memory(session.hearth.program, model, session.hearth.threads, context)
    kv_bytes = session.files.models.shape.kv_bytes(context)
    targets = report.memory_targets(use, model.stat().st_size, kv_bytes)
    return {"targets": [asdict(target) for target in targets]}


def cores(session: Session) -> Json:
    """With a split too, where two processes that wait for each other must share what is left."""
    work = Work(session.files.default(), 1, 2 * session.sizes.decode)
    with quota_of_one_cpu() as quota:
        limits = {"all": taskset(session.hearth.threads), "taskset": taskset(1), "quota": quota}
        sides = {
            f"{name} {hot}": partial(
                session.hearth.bench, work, "--hot-fraction", hot, confine=limit
            )
            for hot in (1, 0.3)
            for name, limit in limits.items()
            if limit
        }
        return session.rounds(sides) | {"cores": session.hearth.threads}


def load(session: Session, clients: int, prompt: int, answer: int) -> Json:
    """On a fresh server, whose settings are the same for every load."""
    hearth, context = session.hearth, GROWTH * session.sizes.prompt + 2
    options = [session.files.default(), "-c", context, "--hot-fraction", 0.3, *hearth.on_host]
    with (
        serve(hearth.program, [*options, "--draft", "off"], False) as server,
        ThreadPoolExecutor(clients) as pool,
    ):

        def ask(seed: int, question_tokens: int = prompt, answer_tokens: int = answer) -> None:
            tokens = random.Random(seed).choices(range(100, 400), k=question_tokens)
            with server.connect() as client:
                client.ask(Question(tokens, answer_tokens))

        ask(-1 - clients, 1, 1)  # The first step touches fresh memory.
        began = time.perf_counter()
        list(pool.map(ask, range(clients)))
        seconds = time.perf_counter() - began
        family = process_family(server.pid).values()
        peak = sum(1024 * proc_number(process, "status", "VmHWM") for process in family)
    return {"seconds": seconds, "peak_bytes": peak}


def prompt_multiplications(model: Path, tokens: int) -> int:
    """The layers' matrices for each token, and attention's two products for each pair."""
    tensors = gguf.GGUFReader(model).tensors
    weights = sum(t.n_elements for t in tensors if t.name.startswith("blk.") and len(t.shape) == 2)
    query_width = sum(int(t.shape[1]) for t in tensors if t.name.endswith("attn_q.weight"))
    return tokens * weights + tokens * (tokens + 1) * query_width


def growth(session: Session) -> Json:
    model, usual = session.files.default(), session.sizes.prompt
    sides = {
        "prompt": partial(load, session, 1, usual, 1),
        "more prompt": partial(load, session, 1, GROWTH * usual, 1),
        "clients": partial(load, session, CLIENTS, CLIENT_TOKENS, CLIENT_TOKENS),
        "more clients": partial(load, session, GROWTH * CLIENTS, CLIENT_TOKENS, CLIENT_TOKENS),
    }
    work = prompt_multiplications(model, GROWTH * usual) / prompt_multiplications(model, usual)
    return session.rounds(sides) | {
        "model": short_name(session.files.models.default),
        "prompt": {"usual": usual, "more": GROWTH * usual, "work": work},
        "clients": {"usual": CLIENTS, "more": GROWTH * CLIENTS, "work": GROWTH},
    }


def served(session: Session) -> Json:
    hearth, sizes = session.hearth, session.sizes
    engine = ["--hearth", hearth.program, "--threads", hearth.threads]
    models = ["--model", session.files.random(), "--chat-model", session.files.default()]
    amounts = ["--rounds", sizes.rounds, "--tokens", sizes.decode // 2]
    options = words(*engine, *models, *amounts, "--requests", sizes.soak_requests)
    with contextlib.redirect_stdout(sys.stderr):
        arguments = serving.parse_arguments(options)
        targets = [target for part in serving.PARTS.values() for target in part(arguments)]
    return {"targets": [asdict(target) for target in targets]}
