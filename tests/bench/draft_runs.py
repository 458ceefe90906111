"""The experiments on speculative decoding, and their tables."""

import contextlib
import http.client
import json
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median

from draft_prompts import PROMPTS
from engines import BenchError, Json, Work, words
from random_gguf import Q4_K_M
from report import ratios, spread, table, verdict
from serving_clients import TIMEOUT, serve
from session import Session, alternate
from speed_tables import Results, figures

SIZES = (2, 3, 4, 8)
MOST_COST = {2: 1.15, 4: 1.4}
HOT_FRACTIONS = (0.5, 0.7, 0.85)
HOT_DRAFT = 3
# llama.cpp's longest draft, and the least confidence at which it goes on.
PEER_DRAFTS = ((3, 0), (5, 0), (7, 0.5), (15, 0.75))
LEAST_GAINS = {("editing code", "auto"): 2, ("writing code", "model"): 1.4}
LEAST_OF_OFF, LEAST_OF_PEER = 0.97, 1.2


def answer_tokens(session: Session) -> int:
    return 4 * session.sizes.decode


def time_answer(address: str, prompt: str, tokens: int) -> Json:
    """As a client sees it, from the first token to the last."""
    body = {
        "messages": [{"role": "user", "content": prompt}],
        "max_tokens": tokens,
        "temperature": 0,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    with contextlib.closing(http.client.HTTPConnection(address, timeout=TIMEOUT)) as connection:
        connection.request(
            "POST", "/v1/chat/completions", json.dumps(body), {"Content-Type": "application/json"}
        )
        lines = connection.getresponse()
        events = [
            (time.perf_counter(), json.loads(line[6:]))
            for line in lines
            if line.startswith(b"data: {")
        ]
    parts = [
        (at, choice["delta"].get("content")) for at, event in events for choice in event["choices"]
    ]
    written = [(at, text) for at, text in parts if text]
    if len(written) < 2:
        raise BenchError(f"{address} gave no answer to time")
    count = events[-1][1]["usage"]["completion_tokens"]
    return {
        "speed": (count - 1) / (written[-1][0] - written[0][0]),
        "text": "".join(text for _, text in written),
    }


@contextlib.contextmanager
def peer_server(session: Session, options: list[object]) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = session.peer.command("llama-server", session.files.large("Q8_0"))
    command += ["--port", port, "-c", 2048, "-np", 1, "--cache-ram", 0, *options]
    with subprocess.Popen(
        words(*command), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        try:
            while not is_ready(address := f"127.0.0.1:{port}"):
                if process.poll() is not None:
                    raise BenchError(
                        f"{' '.join(words(*command))} exited with {process.returncode}"
                    )
                time.sleep(0.1)
            yield address
        finally:
            process.kill()


def is_ready(address: str) -> bool:
    with (
        contextlib.closing(http.client.HTTPConnection(address)) as connection,
        contextlib.suppress(OSError),
    ):
        connection.request("GET", "/health")
        return connection.getresponse().status == http.HTTPStatus.OK
    return False


def best_peer_options(session: Session) -> tuple[list[object], str]:
    """Its draft's length, and then each default in turn, are tried on code and on prose."""
    drafter: list[object] = ["-md", session.files.drafter(), "--spec-type", "draft-simple"]
    speeds: dict[str, float] = {}

    def measure(settings: str) -> None:
        with peer_server(session, [*drafter, *settings.split()]) as address:
            prompts = [PROMPTS[kind][0] for kind in ("writing code", "explaining")]
            answers = [time_answer(address, prompt, answer_tokens(session)) for prompt in prompts]
        speeds[settings] = median(answer["speed"] for answer in answers)
        print(f"trying llama.cpp: {settings}: {speeds[settings]:.2f}", file=sys.stderr)

    for most, least in PEER_DRAFTS:
        measure(f"--spec-draft-n-max {most} --spec-draft-p-min {least}")
    for change in ("--no-repack", "--load-mode none", "-fa off"):
        measure(f"{max(speeds, key=speeds.__getitem__)} {change}")
    best = max(speeds, key=speeds.__getitem__)
    return [*drafter, *best.split()], best


def drafters(session: Session) -> Json:
    """Each prompt is a round."""
    options, settings = best_peer_options(session)
    own = [session.files.large("Q8_0"), "-c", 2048, *session.hearth.on_host, "--draft"]
    kinds: Json = {}
    with contextlib.ExitStack() as stack:
        addresses = {"peer": stack.enter_context(peer_server(session, options))}
        for side, drafter in (("off", "off"), ("auto", "auto"), ("model", session.files.drafter())):
            server = stack.enter_context(serve(session.hearth.program, [*own, drafter], True))
            addresses[side] = str(server.http_address)
        for kind, prompts in PROMPTS.items():

            def ask(address: str, left: Iterator[str]) -> Json:
                return time_answer(address, next(left), answer_tokens(session))

            sides = {
                side: partial(ask, address, iter(prompts)) for side, address in addresses.items()
            }
            kinds[kind] = {"runs": alternate(sides, min(len(prompts), session.sizes.rounds))}
            texts = {side: figures(kinds[kind], side, "text") for side in ("off", "auto", "model")}
            if not texts["off"] == texts["auto"] == texts["model"]:
                raise BenchError(f"drafts changed an answer for {kind}")
    return {"kinds": kinds, "settings": settings}


def short_steps(session: Session) -> Json:
    models = {
        "7B shape†, Q4_K_M": session.files.random(Q4_K_M),
        "SmolLM2-1.7B, Q8_0": session.files.large("Q8_0"),
    }
    return {
        "models": {
            name: session.rounds(
                {
                    str(size): session.hearth_side(
                        Work(path, 1, session.sizes.decode // 2, size), "--no-skip"
                    )
                    for size in (1, *SIZES)
                }
            )
            for name, path in models.items()
        }
    }


def hot(session: Session) -> Json:
    """It counts tokens and times nothing, so it needs no quiet machine."""
    model = session.files.large("Q8_0")
    options = [*session.files.profile(model), "--quality", "exact", "--hot-by", "magnitude"]
    options += ["--draft", "hot", "--draft-min", HOT_DRAFT, "--draft-max", HOT_DRAFT]
    options += ["--temp", 0, "-n", answer_tokens(session) * 2 // 3, *session.hearth.on_host]
    rows = []
    for fraction in HOT_FRACTIONS:
        row = {}
        for kind, prompts in PROMPTS.items():
            runs = [
                session.hearth.json(
                    "run", model, "-p", prompt, "--hot-fraction", fraction, *options
                )
                for prompt in prompts[:2]
            ]
            tokens = sum(len(run["tokens"]) - (run["finish_reason"] == "length") for run in runs)
            row[kind] = tokens / (tokens - sum(run["accepted_tokens"] for run in runs))
        rows.append(
            {"fraction": fraction, "tokens_a_step": row} | predict_for_27b(session, fraction, row)
        )
    return {"rows": rows}


def acceptance_for(tokens_a_step: float) -> float:
    """The chance for each token that would give so many."""
    chances = (percent / 100 for percent in range(101))
    return min(chances, key=lambda a: abs(sum(a**i for i in range(HOT_DRAFT + 1)) - tokens_a_step))


def predict_for_27b(session: Session, fraction: float, row: dict[str, float]) -> Json:
    """With the RTX 3060's speed, and the least VRAM that holds that share."""
    acceptance = acceptance_for(len(row) / sum(1 / tokens for tokens in row.values()))
    shape: list[object] = [
        "plan",
        "--synthetic",
        "27b",
        "--gpu",
        "rtx3060",
        "--cpu-bandwidth",
        35,
        "-c",
        4096,
    ]
    hot_options = ["--draft", "hot", "--acceptance", acceptance, "--hot-fraction", fraction]
    drafted = session.hearth.json(*shape, *hot_options, "--vram-budget", 64)
    # Spare VRAM goes to the buffers of long prompts, which do nothing for decoding.
    with contextlib.suppress(BenchError):
        while True:
            budget = f"{drafted['vram_bytes'] - (64 << 20)}B"
            smaller = session.hearth.json(*shape, *hot_options, "--vram-budget", budget)
            if smaller["predicted_tokens_per_s"] < drafted["predicted_tokens_per_s"]:
                break
            drafted = smaller
    plain = session.hearth.json(
        *shape, "--draft", "off", "--vram-budget", f"{drafted['vram_bytes']}B"
    )
    return {
        "acceptance": acceptance,
        "vram_bytes": drafted["vram_bytes"],
        "plain": plain["predicted_tokens_per_s"],
        "drafted": drafted["predicted_tokens_per_s_with_drafts"],
    }


EXPERIMENTS: dict[str, Callable[[Session], Json]] = {
    "drafters": drafters,
    "short-steps": short_steps,
    "hot-drafts": hot,
}


def drafters_table(results: Results) -> str:
    if not (result := results.get("drafters")):
        return ""
    rows = []
    for kind, runs in result["kinds"].items():
        speeds = {side: figures(runs, side) for side in runs["runs"]}
        gains = {side: ratios(speeds[side], speeds["off"]) for side in ("auto", "model")}
        over_peer = ratios(speeds["model"], speeds["peer"])
        met = all(
            median(gains[side]) >= LEAST_GAINS.get((kind, side), LEAST_OF_OFF) for side in gains
        )
        cells = map(spread, (speeds["off"], *gains.values(), speeds["peer"], over_peer))
        rows.append([kind, *cells, verdict(met and median(over_peer) >= LEAST_OF_PEER)])
    header = ["text", "`off`, tokens/s", "gain of `auto`, here n-grams", "gain of the 135M model"]
    header += ["llama.cpp with that model, tokens/s", "Hearth with it, over that", "verdict"]
    return f"{table(header, rows)}\n\nllama.cpp's settings: `{result['settings']}`."


def short_steps_table(results: Results) -> str:
    if not (result := results.get("short-steps")):
        return ""
    rows = []
    for name, runs in result["models"].items():
        costs = {
            size: [size * cost for cost in ratios(figures(runs, "1"), figures(runs, str(size)))]
            for size in SIZES
        }
        met = all(median(costs[size]) <= most for size, most in MOST_COST.items())
        rows.append([name, *map(spread, costs.values()), verdict(met)])
    return table(
        ["a step's time, over one token's", *(f"{size} tokens" for size in SIZES), "verdict"], rows
    )


def hot_table(results: Results) -> str:
    if not (result := results.get("hot-drafts")):
        return ""
    rows = [
        [
            f"{row['fraction']:.0%}",
            *(f"{tokens:.2f}" for tokens in row["tokens_a_step"].values()),
            f"{row['acceptance']:.0%}",
            f"{row['vram_bytes'] / 2**30:.1f} GiB",
            f"{row['plain']:.1f}",
            f"{row['drafted']:.1f}",
        ]
        for row in result["rows"]
    ]
    predicted = ["27B: VRAM", "predicted tokens/s, `off`", "predicted tokens/s, `hot`"]
    return table(["hot", *PROMPTS, "acceptance", *predicted], rows)


SECTIONS = {"drafters": drafters_table, "short-steps": short_steps_table, "hot-drafts": hot_table}
