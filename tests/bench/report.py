"""Turns figures into verdicts and Markdown."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from engines import BenchError
from memory_run import MemoryUse

MOST_OF_FILE = 1.15
MOST_BYTES_READ = 1 << 16  # Room for the prompt on stdin, and far below any matrix.


@dataclass(frozen=True)
class Target:
    name: str
    measured: str
    met: bool


def ratios(speeds: Sequence[float], baseline: Sequence[float]) -> list[float]:
    """Runs of one round are close in time, so their ratio cancels the machine's drift."""
    return [speed / base for speed, base in zip(speeds, baseline, strict=True)]


def spread(values: Sequence[float], style: str | None = None) -> str:
    """The median, and the range."""
    middle = median(values)
    style = style or (".2f" if middle < 10 else ".1f" if middle < 100 else ".0f")
    return f"{middle:{style}} ({min(values):{style}}-{max(values):{style}})"


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def mib(size: float) -> str:
    return f"{size / 2**20:.0f} MiB"


def memory_targets(use: MemoryUse, file_bytes: int, kv_bytes: int) -> list[Target]:
    peak = sum(use.peak_rss.values())
    limit = MOST_OF_FILE * file_bytes + kv_bytes
    parts = ", ".join(f"{name} {mib(size)}" for name, size in use.peak_rss.items())
    return [
        Target(
            f"peak RSS, for {mib(file_bytes)} of file and {mib(kv_bytes)} of KV cache",
            f"{mib(peak)} ({parts})",
            peak <= limit,
        ),
        Target(
            "use of the file once `hearth run` has loaded",
            f"mapped by {', '.join(use.mapped_by) or 'none'}; {use.bytes_read} bytes read from "
            f"any source; {use.cached_bytes} bytes of it in the page cache",
            not use.mapped_by and use.bytes_read <= MOST_BYTES_READ and use.cached_bytes == 0,
        ),
    ]


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def target_table(targets: Sequence[Target]) -> str:
    rows = [[target.name, target.measured, verdict(target.met)] for target in targets]
    return table(["figure", "measured", "verdict"], rows)


def figures_only(text: str) -> str:
    """Without the tables' targets and verdicts, which are for whoever runs the benchmark."""

    def narrow(found: re.Match[str]) -> str:
        header, _, *rows = (line[2:-2].split(" | ") for line in found[0].splitlines())
        kept = [i for i, name in enumerate(header) if name not in {"target", "verdict"}]
        return table([header[i] for i in kept], [[row[i] for i in kept] for row in rows])

    return re.sub(r"^\|.*(\n\|.*)+", narrow, text, flags=re.MULTILINE)


def with_sections(page: str, sections: Mapping[str, str]) -> str:
    """Replaces what lies between `<!-- NAME -->` and `<!-- /NAME -->`."""
    for name, text in sections.items():
        found = re.search(f"<!-- {name} -->\n(.*?)<!-- /{name} -->", page, re.DOTALL)
        if not found:
            raise BenchError(f"the page lacks the markers <!-- {name} --> and <!-- /{name} -->")
        page = f"{page[: found.start(1)]}\n{text}\n\n{page[found.end(1) :]}"
    return page
