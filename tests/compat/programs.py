"""Runs the programs in $HEARTH_BIN, or else in build/bin."""

import json
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
RELEASED = Path(__file__).with_name("released")
BIN = Path(os.environ.get("HEARTH_BIN", ROOT / "build/bin")).resolve()
DEADLINE = 300  # Only a hang should reach it.
ON_HOST = ("--device", "host", "-t", 1)


def words(*command):
    return [str(word) for word in command]


def attempt(*command):
    return subprocess.run(
        words(*command), capture_output=True, encoding="utf-8", timeout=DEADLINE, check=False
    )


def output(*command):
    done = attempt(*command)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def report(*arguments):
    return json.loads(output(BIN / "hearth", *arguments, "--json"))


def pick(values, *keys):
    return {key: values[key] for key in keys}
