"""What a JSON schema costs the request that has it, and the others."""

import contextlib
import http.client
import itertools
import json
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

from engines import BenchError, Json
from report import ratios, spread, table, verdict
from serving_clients import TIMEOUT, serve
from session import Session, alternate
from speed_tables import Results, figures

LEAST_SHARE = 0.95
QUESTION = "List five famous scientists as JSON, each with a name, a year of birth and a biography."
PERSON = {
    "name": {"type": "string", "maxLength": 40},
    "born": {"type": "integer", "minimum": 1000},
    "biography": {"type": "string"},
}
PEOPLE = {
    "type": "array",
    "items": {"type": "object", "properties": PERSON, "required": list(PERSON)},
    "minItems": 5,
}


def large_schema(number: int) -> Json:
    """No two are the same, so none is in the cache."""
    return {
        "type": "object",
        "properties": {f"field_{number}_{i}": PEOPLE | {"maxItems": 5 + i} for i in range(600)},
    }


def token_times(address: str, tokens: int, schema: Json | None) -> list[float]:
    body = {
        "messages": [{"role": "user", "content": QUESTION}],
        "max_tokens": tokens,
        "temperature": 0,
        "stream": True,
        "logprobs": True,
        "ignore_eos": True,
        "json_schema": schema,
    }
    with contextlib.closing(http.client.HTTPConnection(address, timeout=TIMEOUT)) as connection:
        connection.request("POST", "/v1/chat/completions", json.dumps(body))
        reply = connection.getresponse()
        if reply.status != http.HTTPStatus.OK:
            raise BenchError(reply.read().decode())
        return [time.perf_counter() for line in reply for _ in range(line.count(b'"logprob":'))]


def pace(times: list[float]) -> Json:
    return {
        "speed": (len(times) - 1) / (times[-1] - times[0]),
        "gap": max(later - earlier for earlier, later in itertools.pairwise(times)),
    }


def constraints(session: Session) -> Json:
    """The answers are short and many, since the machine's pace drifts."""
    options = [session.files.large("Q8_0"), "-c", 2048, *session.hearth.on_host, "--draft", "off"]
    numbers = itertools.count()
    with serve(session.hearth.program, options, True) as server, ThreadPoolExecutor(1) as pool:
        ask = partial(token_times, str(server.http_address), session.sizes.decode)

        def beside_compiling() -> Json:
            start = time.perf_counter()
            other = pool.submit(
                token_times, str(server.http_address), 1, large_schema(next(numbers))
            )
            times = ask(None)
            (ready,) = other.result()
            if ready < times[-1]:
                raise BenchError("the large schema was ready too soon to tell")
            return pace(times) | {"waited": ready - start}

        ask(PEOPLE)
        free = {"free": lambda: pace(ask(None))}
        return {
            "own": {
                "runs": alternate(
                    free | {"schema": lambda: pace(ask(PEOPLE))}, 4 * session.sizes.rounds
                )
            },
            "other": {"runs": alternate(free | {"beside": beside_compiling}, session.sizes.rounds)},
        }


def constraints_table(results: Results) -> str:
    if not (result := results.get("constraints")):
        return ""
    rows = []
    for name, runs, side in (
        ("with a schema", result["own"], "schema"),
        ("while another's large schema compiles", result["other"], "beside"),
    ):
        shares = ratios(figures(runs, side), figures(runs, "free"))
        gaps = [
            spread([1000 * gap for gap in figures(runs, each, "gap")], ".0f")
            for each in (side, "free")
        ]
        rows.append([name, spread(shares), *gaps, verdict(median(shares) >= LEAST_SHARE)])
    header = [
        "an answer",
        "speed, over a free one's",
        "longest gap between tokens, ms",
        "the free one's",
        "verdict",
    ]
    waited = spread(figures(result["other"], "beside", "waited"))
    wait = f"The request with the large schema waited {waited} seconds for its first token."
    return f"{table(header, rows)}\n\n{wait}"


EXPERIMENTS: dict[str, Callable[[Session], Json]] = {"constraints": constraints}
SECTIONS = {"constraints": constraints_table}
