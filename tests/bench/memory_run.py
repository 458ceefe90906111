"""Measures the RAM of Hearth's three processes, with the model evicted from the page cache."""

import ctypes
import json
import mmap
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from engines import BenchError

DECODED_TOKENS = 16
PROMPT_OVERHEAD = 2  # The beginning token, and SentencePiece's leading space.


@dataclass(frozen=True)
class MemoryUse:
    peak_rss: dict[str, int]  # Pages that processes share count once for each.
    mapped_by: list[str]
    bytes_read: int  # By all read calls of all processes, on any descriptor, in the last turn.
    cached_bytes: int  # Of the model, after the last turn.


def evict(path: Path) -> None:
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cached_bytes(path: Path) -> int:
    view = np.memmap(path, mode="r")
    pages = np.zeros(-(-view.size // mmap.PAGESIZE), np.uint8)
    mincore = ctypes.CDLL(None, use_errno=True).mincore
    mincore.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p]
    if mincore(view.ctypes.data, view.size, pages.ctypes.data) != 0:
        raise OSError(ctypes.get_errno(), "mincore failed", str(path))
    return int(np.count_nonzero(pages & 1)) * mmap.PAGESIZE


def proc_number(process: Path, file: str, key: str) -> int:
    lines = (process / file).read_text(errors="replace").splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{key}:"))


def process_family(gateway: int) -> dict[str, Path]:
    """The /proc folders of the gateway and its workers, by program name."""
    family = {}
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if gateway in (int(process.name), proc_number(process, "status", "PPid")):
                family[(process / "exe").readlink().name] = process
        except OSError:
            continue  # Somebody else's process has ended.
    if len(family) != 3:
        raise BenchError(f"expected three processes, but found {sorted(family)}")
    return family


def total_read(family: dict[str, Path]) -> int:
    return sum(proc_number(process, "io", "rchar") for process in family.values())


def letters(context: int) -> bytes:
    """A prompt that leaves room for just the answer, in a vocabulary of bytes."""
    return b"a" * (context - DECODED_TOKENS - PROMPT_OVERHEAD)


def measure_memory(
    hearth: Path,
    model: Path,
    threads: int,
    context: int,
    *,
    hot_fraction: float = 0.3,
    prompt: bytes | None = None,
) -> MemoryUse:
    """Turns come from stdin, so that the processes are still there to be read after the last."""
    evict(model)
    if cached_bytes(model) > 0:
        raise BenchError(f"cannot evict {model}: is it on a tmpfs, or mapped by another program?")
    command = [hearth, "run", model, "--raw", "--json", "--ignore-eos", "--device", "host"]
    sizes = ["--hot-fraction", hot_fraction, "-c", context, "-n", DECODED_TOKENS, "-t", threads]
    with subprocess.Popen(
        [str(word) for word in (*command, *sizes)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
    ) as gateway:

        def take_turn(words: bytes) -> int:
            assert gateway.stdin
            assert gateway.stdout
            gateway.stdin.write(words + b"\n")
            evict(model)
            if not (line := gateway.stdout.readline()):
                raise BenchError(f"hearth run exited with {gateway.wait()}")
            answer = json.loads(line)
            return len(answer["prompt_tokens"]) + len(answer["tokens"])

        take_turn(b"a")  # Its answer shows that the load is over.
        family = process_family(gateway.pid)
        read_before = total_read(family)
        # An untouched KV cache would cost no RAM, and flatter the result.
        if take_turn(prompt or letters(context)) != context:
            raise BenchError("the memory run did not fill its context")
        return MemoryUse(
            peak_rss={
                name: 1024 * proc_number(process, "status", "VmHWM")
                for name, process in family.items()
            },
            mapped_by=[
                name
                for name, process in family.items()
                if bytes(model) in (process / "maps").read_bytes()
            ],
            bytes_read=total_read(family) - read_before,
            cached_bytes=cached_bytes(model),
        )
