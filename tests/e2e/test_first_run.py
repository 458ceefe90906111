"""deploy/run, and the recipe that follows it, in a checkout whose build is already done."""

import os
import re
import shlex
import shutil

import pytest

from support.programs import ROOT, program, run


def write_script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@pytest.fixture
def checkout(tmp_path):
    """It installs and builds nothing, and notes what it was asked to build."""
    root = tmp_path / "a checkout"
    write_script(root / "deploy/install", "")
    write_script(root / "deploy/build", 'echo "$@" >"$0.arguments"')
    shutil.copy(ROOT / "deploy/run", root / "deploy")
    return root


def test_with_no_arguments_it_answers_at_once(checkout):
    write_script(checkout / "build/bin/hearth", 'echo "$1" >>"$0.commands"')
    assert run(checkout / "deploy/run").returncode == 0
    assert (checkout / "build/bin/hearth.commands").read_text() == "run\n"


def test_it_builds_the_worker_library(checkout):
    write_script(checkout / "build/bin/hearth", "")
    assert run(checkout / "deploy/run", "--version").returncode == 0
    targets = (checkout / "deploy/build.arguments").read_text().partition(" -- ")[2].split()
    commands = run("ninja", "-C", program("hearth").parents[1], "-t", "commands", *targets)
    assert "libhearth_cpu_worker.a" in commands.stdout, commands.stderr


def test_the_recipe_for_a_cpp_worker(checkout, model_file, monkeypatch):
    page = (ROOT / "docs/guides/own-worker.md").read_text(encoding="utf-8")
    recipe = re.search(r"### In C\+\+.*?```sh\n(.*?)```", page, re.DOTALL)[1]
    (checkout / "build").symlink_to(program("hearth").parents[1])
    (checkout / "cpu_worker").symlink_to(ROOT / "cpu_worker")
    for name in ("make", "gmake", "hearth"):  # deploy/run puts none of these on PATH.
        write_script(checkout / "absent" / name, "exit 127")
    monkeypatch.setenv("PATH", f"{checkout / 'absent'}:{os.environ['PATH']}")
    monkeypatch.chdir(checkout)
    arguments = f"{shlex.quote(str(model_file))} -n 2 --json"
    done = run("sh", "-ec", recipe.replace('"$MODEL"', arguments))
    assert done.returncode == 0, done.stdout + done.stderr
    assert '"finish_reason"' in done.stdout
