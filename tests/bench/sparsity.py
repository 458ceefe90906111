#!/usr/bin/env python3
"""Prints the table of quality, bytes read and speed for models that have been prepared."""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
HEARTH = Path(os.environ.get("HEARTH_BIN", ROOT / "build/bin")) / "hearth"
QUALITIES = ("exact", "balanced", "fast")
OTHER_TEXTS = (Path(argparse.__file__), ROOT / "tests/reference/chat.txt")


def hearth(*arguments: object) -> dict[str, Any]:
    command = [str(word) for word in (HEARTH, *arguments, "--json")]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(done.stderr)
    result: dict[str, Any] = json.loads(done.stdout)
    return result


def quality_rows(model: str, arguments: argparse.Namespace) -> list[str]:
    def evaluate(quality: str, text: Path, tokens: int) -> dict[str, Any]:
        return hearth("eval", model, "--quality", quality, "--text", text, "--tokens", tokens)

    exact = evaluate("exact", arguments.wiki, 128)
    rows = [f"| exact | {exact['mean_kl']:.4f} | | | | | {exact['ffn_bytes_share']:.1%} |"]
    for quality in QUALITIES[1:]:
        wiki = evaluate(quality, arguments.wiki, arguments.tokens)
        others = (evaluate(quality, text, arguments.tokens // 4) for text in OTHER_TEXTS)
        kls = " | ".join(f"{result['mean_kl']:.4f}" for result in (wiki, *others))
        rows.append(
            f"| {quality} | {kls} | {wiki['perplexity']:.2f} / {wiki['exact_perplexity']:.2f} "
            f"| {wiki['top1_agreement']:.1%} | {wiki['ffn_bytes_share']:.1%} |"
        )
    return rows


def speed_rows(model: str, arguments: argparse.Namespace) -> list[str]:
    ways = {"--no-skip": ["--no-skip"]} | {quality: ["--quality", quality] for quality in QUALITIES}
    runs: dict[str, list[dict[str, Any]]] = {name: [] for name in ways}
    predicted: dict[str, list[float]] = {quality: [] for quality in QUALITIES}
    for _ in range(arguments.rounds):
        for name, options in ways.items():
            runs[name].append(hearth("bench", model, "-p", 32, "-n", arguments.decode, *options))
            if name in predicted:
                predicted[name].append(hearth("plan", model, *options)["predicted_tokens_per_s"])

    speeds = {name: [run["decode_tokens_per_s"] for run in runs[name]] for name in ways}
    rows = []
    for name, own in speeds.items():
        ratios = [a / b for a, b in zip(own, speeds["--no-skip"], strict=True)]
        fewer_bytes = runs["--no-skip"][0]["bytes_per_token"] / runs[name][0]["bytes_per_token"]
        plan = f"{statistics.median(predicted[name]):.1f}" if name in predicted else ""
        rows.append(
            f"| {name} | {statistics.median(own):.1f} | {statistics.median(ratios):.2f} "
            f"({min(ratios):.2f}-{max(ratios):.2f}) | {fewer_bytes:.2f} | {plan} |"
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL")
    add("--wiki", type=Path, help="WikiText-2's wiki.test.raw; without it, quality is skipped")
    add("--tokens", type=int, default=4096, help="of that; code and chat get a quarter each")
    add("-r", "--rounds", type=int, default=5, help="of timed runs; 0 skips them")
    add("-n", "--decode", type=int, default=64, help="tokens in each timed run")
    arguments = parser.parse_args()
    for model in arguments.models:
        lines = [f"\n{model}"]
        if arguments.wiki:
            lines += ["| | KL, wiki | code | chat | perplexity / exact | top token | FFN bytes |"]
            lines += quality_rows(model, arguments)
        if arguments.rounds:
            lines += ["| | tokens/s | speed-up | ratio of bytes | plan's tokens/s |"]
            lines += speed_rows(model, arguments)
        print("\n".join(lines), flush=True)


if __name__ == "__main__":
    main()
