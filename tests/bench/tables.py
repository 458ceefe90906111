"""The sections of docs/performance.md, from whichever experiments have results."""

from collections import defaultdict
from statistics import median

import constraint_runs
import draft_runs
import expert_runs
import recent_runs
import speed_tables
from report import Target, mib, ratios, spread, table, target_table, verdict
from speed_tables import RANDOM, Results, figures, speed_ratios

MOST_START_SECONDS = 5
PLOT = "speed-and-kl.svg"


def setup(results: Results) -> str:
    """Experiments may be from different days, and any difference must show."""
    groups: dict[str, list[str]] = defaultdict(list)
    for name, result in results.items():
        groups[result["setup"]].append(f"`{name}`")
    if len(groups) == 1:
        return next(iter(groups))
    return "\n".join(f"- {', '.join(names)}: {text}" for text, names in groups.items())


def point_name(side: str) -> str:
    way, kind = side.split()
    return f"llama.cpp, {kind}" if way == "peer" else f"Hearth, {kind}, `{way}`"


def speed_and_kl(results: Results) -> str:
    if not ((timed := results.get("types")) and (scored := results.get("divergence"))):
        return ""
    rows = []
    for side, point in scored["points"].items():
        peer = f"peer {side.split()[1]}"
        settings = timed["runs"][side][0].get("settings")
        gain = f"`{settings}`" if side == peer else spread(speed_ratios(timed, side, peer))
        loss = f"{point['kl']:.4f} ± {point['error']:.4f}"
        rows.append([point_name(side), loss, spread(figures(timed, side)), gain])
    loss = f"mean KL over {scored['tokens']} tokens"
    header = [timed["model"], loss, "tokens/s", "ratio to llama.cpp, or its settings"]
    return f"![Decoding speed against mean KL]({PLOT})\n\n{table(header, rows)}"


def sparse_quality(results: Results) -> str:
    if not (result := results.get("quality")):
        return ""
    rows = []
    for row in result["rows"]:
        wiki = row["wiki"]
        losses = [f"{row[text]['mean_kl']:.4f}" for text in ("wiki", "code", "chat")]
        perplexity = f"{wiki['perplexity']:.2f} / {wiki['exact_perplexity']:.2f}"
        shares = [f"{wiki[key]:.1%}" for key in ("top1_agreement", "ffn_bytes_share")]
        rows.append([row["model"], row["quality"], *losses, perplexity, *shares])
    first = result["rows"][0]
    texts = [f"KL, {text} ({first[text]['tokens']:,} tokens)" for text in ("wiki", "code", "chat")]
    header = ["model", "quality", *texts, "perplexity / exact", "same top token", "FFN bytes"]
    hot = result["hot"]
    return (
        f"{table(header, rows)}\n\nWith {hot['random_load_share']:.0%} of the ReLU model's neurons "
        f"hot, they do {hot['gpu_load_share']:.1%} of the firing on WikiText."
    )


def start_and_memory(results: Results) -> str:
    targets = []
    if result := results.get("start"):
        seconds = figures(result, "hearth", "seconds")
        name = f"start to first token, {RANDOM}, from the page cache"
        targets.append(Target(name, f"{spread(seconds)} s", median(seconds) <= MOST_START_SECONDS))
    targets += [Target(**target) for target in results.get("memory", {}).get("targets", [])]
    return target_table(targets) if targets else ""


def cores(results: Results) -> str:
    if not (result := results.get("cores")):
        return ""
    rows, least = [], 1 / result["cores"]
    for hot in (1, 0.3):
        for limit, name in (("taskset", "`taskset` to one core"), ("quota", "a quota of one CPU")):
            side, base = f"{limit} {hot}", f"all {hot}"
            if side not in result["runs"]:
                rows.append([name, str(hot), "not run: no cgroup could be made", "", "", "", ""])
                continue
            kept = speed_ratios(result, side, base)
            speeds = [spread(figures(result, one)) for one in (side, base)]
            target = [f"≥ {least:.0%}", verdict(median(kept) >= least)]
            rows.append([name, str(hot), *speeds, spread(kept, ".0%"), *target])
    whole = f"on {result['cores']} cores"
    return table(
        ["limit", "`--hot-fraction`", "tokens/s", whole, "share kept", "target", "verdict"], rows
    )


def growth(results: Results) -> str:
    if not (result := results.get("growth")):
        return ""
    rows = []
    for side, unit in (("prompt", "prompt tokens"), ("clients", "clients")):
        load = result[side]
        name = f"{load['usual']:,} and {load['more']:,} {unit}"
        for key, measure in (("seconds", "seconds"), ("peak_bytes", "peak memory")):
            usual, more = (figures(result, one, key) for one in (side, f"more {side}"))
            cells = [spread(one) if key == "seconds" else mib(median(one)) for one in (usual, more)]
            grown = ratios(more, usual)
            # A longer prompt has more arithmetic for each token, but no more to hold.
            most = load["work"] if key == "seconds" else load["more"] / load["usual"]
            target = [f"{most:.1f}", verdict(median(grown) <= most)]
            rows.append([name, measure, *cells, spread(grown), *target])
    header = [
        f"{result['model']}, Q8_0",
        "",
        "usual",
        "ten times",
        "growth",
        "the load's growth",
        "verdict",
    ]
    return table(header, rows)


def serving(results: Results) -> str:
    targets = [Target(**target) for target in results.get("serving", {}).get("targets", [])]
    return target_table(targets) if targets else ""


SECTIONS = {
    "setup": setup,
    "against-llama-cpp": speed_tables.against_peer,
    "experts": expert_runs.section,
    "recent": recent_runs.section,
    **draft_runs.SECTIONS,
    **constraint_runs.SECTIONS,
    "speed-and-kl": speed_and_kl,
    "sparse-quality": sparse_quality,
    "sparse-speed": speed_tables.sparse_speed,
    "split": speed_tables.split,
    "start-and-memory": start_and_memory,
    "cores": cores,
    "growth": growth,
    "serving": serving,
    "gpu-predictions": speed_tables.gpu_predictions,
}


def sections(results: Results) -> dict[str, str]:
    return {name: section(results) or "Not measured." for name, section in SECTIONS.items()}
