"""Starts, observes and ends the processes of one test."""

import contextlib
import ctypes
import os
import re
import shlex
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

from support.programs import DEADLINE, program, words

MARK_VARIABLE = "HEARTH_TEST_MARK"


def wait_until(condition, what):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + DEADLINE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.01)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def stat_fields(path):
    """Those of a /proc stat file, from the state on."""
    return path.read_text().rpartition(")")[2].split()


def parent_of(pid):
    return int(stat_fields(Path(f"/proc/{pid}/stat"))[1])


def children_of(pid):
    children = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):  # It has just ended.
            children += [stat.parent.name] if int(stat_fields(stat)[1]) == pid else []
    return children


def open_files(pid):
    """One for each descriptor."""
    files = []
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # It has just been closed.
            files.append(descriptor.readlink())
    return files


def wait_until_reaped(pid):
    wait_until(lambda: not Path(f"/proc/{pid}").exists(), f"process {pid} to be reaped")


def cpu_seconds(pids):
    """By the processes' own clocks, since /proc counts in ticks of 10 ms."""
    total = 0
    for pid in pids:
        clock = ctypes.c_int()
        assert ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) == 0
        total += time.clock_gettime(clock.value)
    return total


def cpu_seconds_in_one_second(pids):
    before = cpu_seconds(pids)
    time.sleep(1)
    return cpu_seconds(pids) - before


def send_signal(pid, number):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)


@contextlib.contextmanager
def paused(pid):
    """Holds work in flight for as long as a test needs, whatever the machine's speed."""
    os.kill(pid, signal.SIGSTOP)
    try:
        threads = Path(f"/proc/{pid}/task")
        wait_until(lambda: {stat_fields(s)[0] for s in threads.glob("*/stat")} == {"T"}, "a stop")
        yield
    finally:
        send_signal(pid, signal.SIGCONT)


def worker_after(kind, script, *arguments):
    """The options for a stock worker that runs a shell script before each start."""
    stock = program(f"hearth-{kind.lower()}-worker")
    command = words("sh", "-c", f'{script}\nexec "$0"', stock, *arguments)
    return f"--{kind.lower()}-worker", shlex.join(command)


def gated_worker(kind, gate):
    """The options for a worker that holds up each load until the file `gate` exists."""
    return worker_after(kind, 'until [ -e "$1" ]; do sleep 0.01; done', gate)


class Child(subprocess.Popen):
    """A background process whose output goes to a file, so that it never blocks on a pipe."""

    def __init__(self, command, log_path, **options):
        self.log_path = log_path
        with log_path.open("wb") as log:
            super().__init__(command, stdin=subprocess.PIPE, stdout=log, stderr=log, **options)

    def log(self):
        return self.log_path.read_text(errors="replace")

    def wait_for_log(self, pattern):
        def search():
            ended = self.poll() is not None
            found = re.search(pattern, self.log())
            assert found or not ended, f"it exited with {self.returncode}: {self.log()}"
            return found

        return wait_until(search, repr(pattern))


class Sandbox:
    """Knows a test's processes by a mark in their environment, which even orphans keep."""

    def __init__(self, log_folder):
        # Not under pytest's folder, whose long path would not fit in a Unix socket's address.
        self._temporary = tempfile.TemporaryDirectory(prefix="e2e-")
        self._log_folder = log_folder
        self._children = []
        self.folder = Path(self._temporary.name)
        self.environment = {MARK_VARIABLE: uuid.uuid4().hex, "TMPDIR": str(self.folder)}
        self.environment["HEARTH_CACHE"] = str(log_folder / "cache")

    def start(self, *command, **options):
        log_path = self._log_folder / f"process-{len(self._children)}.log"
        self._children.append(Child(words(*command), log_path, **options))
        return self._children[-1]

    def pids(self, name=None):
        """Of the live processes, or of those that run the program `name`."""
        mark = f"{MARK_VARIABLE}={self.environment[MARK_VARIABLE]}".encode()
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):  # It has ended, or is another user's.
                marked = mark in (process / "environ").read_bytes().split(b"\0")
                if marked and name in {None, (process / "exe").readlink().name}:
                    found.append(int(process.name))
        return found

    def worker(self, kind):
        (pid,) = self.pids(f"hearth-{kind.lower()}-worker")
        return pid

    def close(self):
        for child in self._children:
            child.kill()
            child.communicate()
            print(child.log())  # pytest shows it if the test failed.
        while pids := self.pids():
            for pid in pids:
                send_signal(pid, signal.SIGKILL)
        self._temporary.cleanup()
