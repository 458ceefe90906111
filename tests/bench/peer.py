"""Runs llama.cpp's programs, and checks that its build is a fair peer."""

import contextlib
import ctypes
import json
import re
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from engines import BenchError, Json, Work, run, words
from machine import cpu_flags

PROGRAMS = (
    "llama-bench",
    "llama-batched-bench",
    "llama-quantize",
    "llama-perplexity",
    "llama-server",
)

# Flags in /proc/cpuinfo, and the ggml functions that tell whether a build uses them.
VECTOR_FEATURES = {
    "avx2": "ggml_cpu_has_avx2",
    "fma": "ggml_cpu_has_fma",
    "f16c": "ggml_cpu_has_f16c",
    "avx_vnni": "ggml_cpu_has_avx_vnni",
    "avx512f": "ggml_cpu_has_avx512",
    "avx512_vnni": "ggml_cpu_has_avx512_vnni",
    "asimd": "ggml_cpu_has_neon",
    "asimddp": "ggml_cpu_has_dotprod",
}


@dataclass(frozen=True)
class Settings:
    """The defaults are llama.cpp's on a CPU."""

    flash_attention: bool = True
    repack: bool = True
    mmap: bool = True

    def options(self, batched: bool = False) -> list[str]:
        attention = ["-fa", "on" if self.flash_attention else "off"]
        loading = ["--load-mode", "mmap" if self.mmap else "none"]
        if batched:
            return [*attention, *loading, "--repack" if self.repack else "--no-repack"]
        return [*attention, *loading, "--repack", str(int(self.repack))]


def repeated(count: int, times: int) -> str:
    return ",".join([str(count)] * times)


@dataclass(frozen=True)
class Peer:
    source: Path  # With its programs in build/bin.
    threads: int

    def program(self, name: str) -> Path:
        return self.source / "build/bin" / name

    def command(self, name: str, model: Path) -> list[object]:
        return [self.program(name), "-m", model, "-t", self.threads, "-ngl", 0]

    def speed(self, work: Work, settings: Settings, tries: int = 1) -> Json:
        """The best of `tries` in one process."""
        if work.sequences > 1:
            speed = self.batched_speed(work, settings, tries)
        else:
            # One token warms up for a prompt, as in Hearth; llama-bench would run it twice.
            prompting = ["-p", f"1,{work.prompt}", "-n", 0, "--no-warmup"]
            sizes = ["-p", 0, "-n", work.decode, "-d", work.prompt] if work.decode else prompting
            options = [*sizes, *settings.options(), "-r", tries, "-o", "json"]
            tests = json.loads(run(*self.command("llama-bench", work.model), *options))
            speed = max(tests[-1]["samples_ts"])
        return {"speed": speed, "settings": " ".join(settings.options(work.sequences > 1))}

    def batched_speed(self, work: Work, settings: Settings, tries: int) -> float:
        sizes = ["-npp", work.prompt, "-ntg", repeated(work.decode, tries), "-npl", work.sequences]
        context = ["-c", work.sequences * (work.prompt + work.decode)]
        options = [*sizes, *context, *settings.options(True), "--output-format", "jsonl"]
        lines = run(*self.command("llama-batched-bench", work.model), *options).splitlines()
        return max(float(json.loads(line)["speed_tg"]) for line in lines if line.startswith(b"{"))

    @contextlib.contextmanager
    def resident(self, work: Work, settings: Settings, runs: int) -> Iterator[Callable[[], Json]]:
        """Fills a long context once, and then decodes from it at each of `runs` calls.

        llama-bench restores that context for each test. In between, the process is held stopped,
        from within the delay that it takes before starting its clock.
        """
        sizes = ["-p", 0, "-n", repeated(work.decode, 1 + runs), "-d", work.prompt]
        options = [*sizes, *settings.options(), "-r", 1, "--delay", 1, "-o", "jsonl"]
        command = words(*self.command("llama-bench", work.model), *options)
        with (
            tempfile.TemporaryFile("w+") as log,
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as process,
        ):

            def next_test() -> Json:
                assert process.stdout
                process.send_signal(signal.SIGCONT)
                line = process.stdout.readline()
                process.send_signal(signal.SIGSTOP)
                if not line:
                    log.seek(0)
                    raise BenchError(f"llama-bench ended early: {log.read()[-1000:]}")
                speed = json.loads(line)["avg_ts"]
                return {"speed": speed, "settings": " ".join(settings.options())}

            try:
                next_test()
                yield next_test
            finally:
                process.kill()

    def version(self) -> str:
        command = words(self.program("llama-bench"), "--version")
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        found = re.search(r"^version: *(.+)", done.stdout + done.stderr, re.MULTILINE)
        return found[1] if found else "of unknown version"

    def loaded_cpu_backend(self, model: Path) -> Path | None:
        """Looks into a live process, since some builds choose among several backends at start."""
        endless = ["-p", 0, "-n", 1, "-r", 100_000_000, "--progress"]
        command = words(*self.command("llama-bench", model), *endless)
        with subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        ) as process:
            try:
                if not any(b"llama-bench: benchmark" in line for line in process.stderr or []):
                    raise BenchError(f"{command[0]} did not start a benchmark")
                maps = Path(f"/proc/{process.pid}/maps").read_text().splitlines()
            finally:
                process.kill()
        files = (Path(line.split(maxsplit=5)[-1]) for line in maps)
        return next((file for file in files if file.name.startswith("libggml-cpu")), None)

    def check_vector_instructions(self, model: Path) -> str:
        """Refuses a build that leaves out some of this CPU's, and describes any other."""
        backend = self.loaded_cpu_backend(model)
        if backend is None:
            return "vector instructions NOT CHECKED, as it has no shared libggml-cpu"
        library = ctypes.CDLL(str(backend))
        offered = [flag for flag in VECTOR_FEATURES if flag in cpu_flags()]
        missing = [flag for flag in offered if not library[VECTOR_FEATURES[flag]]()]
        if missing:
            raise BenchError(
                f"{backend} was built without {', '.join(missing)}, which this CPU has; "
                "build llama.cpp here with -DGGML_NATIVE=ON"
            )
        return f"built with {', '.join(offered)}" if offered else "no known vector instructions"
