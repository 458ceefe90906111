"""Measures `hearth serve` under load. Exits with 1 if it misses a target.

batch: the tokens per second of eight clients, against one
chat:  what the later turns of a chat compute again
soak:  memory and descriptors over many mixed requests
"""

import argparse
import random
import string
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from statistics import median

import report
from engines import ROOT, BenchError
from memory_run import proc_number, process_family
from random_gguf import Shape, ensure_model
from report import Target
from serving_clients import Question, RefusedError, Server, serve

BATCH_CLIENTS = 8
LEAST_SPEEDUP = 2
BATCH_PROMPT_TOKENS = 4

CHAT = (
    "I run a small bakery, and my sourdough comes out flat on cold mornings. What should I change?",
    "Which of those would you try first, and why?",
    "How will I know that it has worked?",
)

SOAK_CLIENTS = 64
SOAK_SAMPLES = 10
SOAK_SHAPE = Shape(layers=2, width=128, neurons=352, heads=2, vocabulary=400)
SOAK_CONTEXT = 512
SOAK_KINDS = ("unary", "streamed", "cancelled", "refused", "logprobs")
MOST_GROWTH = 1 << 20  # In the second half. Over 5,000 requests, that is 210 bytes each.


def start(arguments: argparse.Namespace, *options: object) -> AbstractContextManager[Server]:
    threads = ["-t", arguments.threads] if arguments.threads else []
    engine = ["--hot-fraction", 0.3, "--draft", "off", "--device", arguments.device, *threads]
    return serve(arguments.hearth, [*options, *engine], arguments.http)


def tokens_per_second(server: Server, clients: int, tokens: int) -> float:
    """As the clients see it, so with the time for connecting and for their short prompts."""

    def ask(seed: int) -> int:
        prompt = random.Random(seed).choices(range(3, 400), k=BATCH_PROMPT_TOKENS)
        with server.connect() as client:
            return client.ask(Question(prompt, tokens, streamed=True)).tokens

    began = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        total = sum(pool.map(ask, range(clients)))
    if total != clients * tokens:
        raise BenchError(f"asked for {clients * tokens} tokens, but got {total}")
    return total / (time.perf_counter() - began)


def batch(arguments: argparse.Namespace) -> list[Target]:
    speeds: dict[int, list[float]] = {1: [], BATCH_CLIENTS: []}
    context = BATCH_PROMPT_TOKENS + arguments.tokens + 1
    model = [arguments.model] if arguments.model else ["--synthetic", arguments.shape]
    with start(arguments, *model, "-c", context) as server:
        tokens_per_second(server, 1, 2)  # The first step touches fresh memory.
        for number in range(1, arguments.rounds + 1):
            for clients in speeds if number % 2 else reversed(speeds):
                speeds[clients].append(tokens_per_second(server, clients, arguments.tokens))
                print(f"round {number}, {clients} at once: {speeds[clients][-1]:.2f} tokens/s")
    ratios = report.ratios(speeds[BATCH_CLIENTS], speeds[1])
    name = f"tokens per second of {BATCH_CLIENTS} clients, over one's"
    return [Target(name, report.spread(ratios), median(ratios) >= LEAST_SPEEDUP)]


def chat(arguments: argparse.Namespace) -> list[Target]:
    targets = []
    messages: list[dict[str, str]] = []
    previous = None
    with start(arguments, arguments.chat_model) as server, server.connect() as client:
        for turn, text in enumerate(CHAT, 1):
            messages.append({"role": "user", "content": text})
            before = server.stats().prompt_tokens
            answer = client.ask(Question(messages, arguments.tokens, ignore_eos=False))
            messages.append({"role": "assistant", "content": answer.text})
            computed = server.stats().prompt_tokens - before
            print(f"turn {turn}: computed {computed} of {answer.prompt_tokens} prompt tokens")
            if computed != answer.prompt_tokens - answer.cached_tokens:
                raise BenchError(f"but the usage says that {answer.cached_tokens} were cached")
            if previous:
                again = previous.prompt_tokens + previous.tokens - answer.cached_tokens
                name = f"turn {turn}: computed again"
                measured = f"{again} tokens, for an answer of {previous.tokens}"
                targets.append(Target(name, measured, again <= previous.tokens))
            previous = answer
    return targets


def soak_question(kind: str, rng: random.Random) -> Question:
    opening = rng.choice("abc") * rng.choice([0, 40, 70])  # Some pages to share.
    prompt = opening + "".join(rng.choices(string.ascii_lowercase, k=rng.randint(1, 40)))
    if kind == "refused":
        return Question("a" * 2 * SOAK_CONTEXT, 1, streamed=rng.random() < 0.5)
    if kind == "cancelled":
        return Question(prompt, SOAK_CONTEXT // 2, streamed=True, abandoned=True)
    logprobs = rng.randint(0, 5) if kind == "logprobs" else None
    return Question(prompt, rng.randint(1, 16), streamed=kind == "streamed", logprobs=logprobs)


def soak_client(server: Server, seeds: range) -> Counter[str]:
    kinds: Counter[str] = Counter()
    with server.connect() as client:
        for rng in map(random.Random, seeds):
            kind = rng.choice(SOAK_KINDS)
            question = soak_question(kind, rng)
            try:
                tokens = client.ask(question).tokens
            except RefusedError:
                tokens = None
            if tokens != {"refused": None, "cancelled": 0}.get(kind, question.max_tokens):
                raise BenchError(f"{question} got {tokens} tokens")
            kinds[kind] += 1
    return kinds


def fill_context(server: Server, seed: int) -> None:
    prompt = random.Random(seed).choices(range(3, SOAK_SHAPE.vocabulary), k=SOAK_CONTEXT - 2)
    with server.connect() as client:
        client.ask(Question(prompt, 1))


def use_at_rest(server: Server) -> dict[str, tuple[int, int]]:
    """Each process's resident bytes and open descriptors."""
    for _ in range(100):
        stats = server.stats()
        time.sleep(0.3)  # Also for the server to close that call's connection.
        if stats.running_requests == stats.waiting_requests == stats.used_kv_pages == 0:
            break
    else:
        raise BenchError(f"the clients have left, but the server is not at rest:\n{stats}")
    if stats.worker_restarts:
        raise BenchError("a worker failed")
    return {
        name: (1024 * proc_number(process, "status", "VmRSS"), len([*(process / "fd").iterdir()]))
        for name, process in sorted(process_family(server.pid).items())
    }


def soak(arguments: argparse.Namespace) -> list[Target]:
    samples = []
    kinds: Counter[str] = Counter()
    with (
        tempfile.TemporaryDirectory() as folder,
        start(arguments, ensure_model(Path(folder), SOAK_SHAPE), "-c", SOAK_CONTEXT) as server,
        ThreadPoolExecutor(SOAK_CLIENTS) as pool,
    ):
        # Buffers become resident at the first full step, which the mix may reach at any time.
        list(pool.map(partial(fill_context, server), range(SOAK_CLIENTS)))
        for sample in range(1, SOAK_SAMPLES + 1):
            seeds = range(kinds.total(), arguments.requests * sample // SOAK_SAMPLES)
            shares = [seeds[i::SOAK_CLIENTS] for i in range(SOAK_CLIENTS)]
            kinds = sum(pool.map(partial(soak_client, server), shares), kinds)
            samples.append(use_at_rest(server))
            uses = [
                f"{n} {rss / 2**20:.1f} MiB, {fds} fds" for n, (rss, fds) in samples[-1].items()
            ]
            print(f"{kinds.total():6} requests:", "; ".join(uses), flush=True)
    print(", ".join(f"{kinds[kind]} {kind}" for kind in SOAK_KINDS))
    return [flatness(name, [sample[name] for sample in samples]) for name in samples[0]]


def flatness(name: str, uses: list[tuple[int, int]]) -> Target:
    """Pools and caches fill in the first half, so its peak is the mark for the second."""
    half = len(uses) // 2
    rss, fds = (max(values[half:]) - max(values[:half]) for values in zip(*uses, strict=True))
    measured = f"{rss / 2**20:+.1f} MiB and {fds:+} descriptors in the second half"
    return Target(f"{name}: growth", measured, rss <= MOST_GROWTH and fds <= 0)


PARTS = {"batch": batch, "chat": chat, "soak": soak}


def parse_arguments(words: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--only", choices=PARTS, action="append", help="a part to run (default: all)")
    add("--http", action="store_true", help="ask over HTTP, not gRPC")
    add("--hearth", type=Path, default=ROOT / "build/bin/hearth")
    add("--device", default="host")
    add("--threads", type=int)
    add("--tokens", type=int, default=64, help="of each answer, in batch and chat")
    add("--shape", default="7b", help="batch: as for --synthetic")
    add("--model", help="batch: in place of --shape")
    add("--rounds", type=int, default=3, help="batch")
    add("--chat-model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    add("--requests", type=int, default=10_000, help="soak")
    arguments = parser.parse_args(words)
    if min(arguments.tokens, arguments.rounds, arguments.requests) < 1:
        parser.error("--tokens, --rounds and --requests must be at least 1")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    try:
        targets = [target for part in arguments.only or PARTS for target in PARTS[part](arguments)]
    except (BenchError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    print(f"\n{report.target_table(targets)}")
    return 0 if all(target.met for target in targets) else 1


if __name__ == "__main__":
    sys.exit(main())
