"""CPU workers that were written for the release work with today's gateway, and the reverse."""

import shlex
import sys

import pytest

from compat import observations as see
from compat.comparison import assert_like
from compat.programs import BIN, RELEASED, ROOT, attempt, output, report, words
from compat.stock_worker import observe_stock_worker

PYTHON_WORKER = (
    "env",
    f"PYTHONPATH={ROOT / 'tests'}",
    sys.executable,
    "-m",
    "compat.python_worker",
)


def using(link, *command):
    worker = shlex.join(words(*command))
    return ("--profile", see.PROFILE, "--transport", link, "--cpu-worker", worker)


def assert_does_the_recorded_work(folder, model, recorded, options):
    """At `fast`, one layer's tokens come with lists, and the other's with a threshold."""
    result = see.observe_quality(folder, model, "fast", *options)
    assert_like(result, recorded["qualities"]["fast"], rel=0.01, abs=2e-4)


@pytest.mark.parametrize("link", ["grpc", "shm"])
def test_a_worker_on_the_released_protocol(folder, profiled, recorded, link):
    assert_does_the_recorded_work(folder, profiled, recorded, using(link, *PYTHON_WORKER, link))


def test_its_complaint_in_the_mailbox_reaches_the_user(folder, profiled):
    options = using("shm", *PYTHON_WORKER, "shm", "a fuse has blown")
    done = attempt(BIN / "hearth", *see.eval_arguments(folder, profiled, "exact"), *options)
    assert done.returncode == 1
    assert "a fuse has blown" in done.stderr


def test_the_stock_worker_keeps_the_released_layout(folder, recorded):
    assert_like(observe_stock_worker(folder), recorded["stock_worker"], abs=0.001)


def test_a_worker_on_the_released_header(folder, profiled, recorded):
    source, prefix, build = RELEASED / "worker", folder / "prefix", folder / "build"
    output("c++", "-std=c++20", "-fsyntax-only", f"-I{RELEASED}/include", source / "worker.cc")
    output("cmake", "--install", BIN.parent, "--component", "development", "--prefix", prefix)
    output("cmake", "-S", source, "-B", build, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    output("cmake", "--build", build)

    worker = build / "worker"
    assert_does_the_recorded_work(folder, profiled, recorded, using("shm", worker))
    checks = [word for name in ("weights", "activation", "bias") for word in ("--only", name)]
    options = ("--transport", "grpc", "--timed-weights", 0, *checks)
    result = report("check-worker", shlex.quote(str(worker)), *options)
    assert (result["failed"], result["skipped"]) == (0, 0)
    assert result["passed"] > 20
