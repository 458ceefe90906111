"""The README and the guides are run as a reader would, and every page's links and paths must hold.

A page's `sh` and `python` blocks run in order, in one shell. A block that cannot run here has
`<!-- not run: REASON -->` on the line before it.
"""

import os
import re
import shutil
import socket
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from support.programs import DEADLINE, ROOT, program

GUIDES = [ROOT / "README.md", *sorted(ROOT.glob("docs/guides/*.md"))]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]

BLOCK = re.compile(r"^(<!-- not run: [^\n]+ -->\n)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
NOT_COMMANDS = {"", "cmake", "yaml"}
ADDRESS = re.compile(r"127\.0\.0\.1:\d+")
SOURCE_PATH = re.compile(
    r"(?<![\w/.-])(?:\.ci|cmake|common|cpu_worker|deploy|docs|gateway|gpu_worker|planner|proto|tests)"
    r"/[\w./-]*"
)
# A path that exists is not downloaded, so the tiny model can stand under this name.
HUB_NAME = "HuggingFaceTB/SmolLM2-360M-Instruct"


def name_of(page):
    return str(page.relative_to(ROOT))


def commands_of(page):
    """The blocks that are to run, each as shell code."""
    commands = []
    for exempt, language, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        if exempt or language in NOT_COMMANDS:
            continue
        assert language in {"sh", "python"}, f"a block in {language} cannot be run"
        commands.append(code if language == "sh" else f"python3 - <<'END'\n{code}END\n")
    return commands


def on_free_ports(script):
    """Nothing may listen beyond loopback, or on a default port."""
    assert "0.0.0.0" not in script
    for line in re.findall(r"hearth serve .*", script):
        assert re.search(r"--http 127\.0\.0\.1:.* --grpc 127\.0\.0\.1:", line), line
    with ExitStack() as stack:  # They are all open at once, so that the ports differ.
        listeners = {
            address: stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            for address in set(ADDRESS.findall(script))
        }
        return ADDRESS.sub(lambda old: f"127.0.0.1:{listeners[old[0]].getsockname()[1]}", script)


@pytest.fixture
def checkout(tmp_path, model_file):
    """What the guides use of a built checkout."""
    root = tmp_path / "checkout"
    links = {"build/bin": program("hearth").parent, HUB_NAME: model_file}
    links |= {name: ROOT / name for name in ("LICENSE", "cpu_worker", "proto")}
    for name, target in links.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).symlink_to(target)
    return root


@pytest.mark.parametrize("page", [page for page in GUIDES if commands_of(page)], ids=name_of)
def test_the_commands_run(page, checkout, sandbox):
    commands = commands_of(page)
    for tool in ("curl", "openssl"):
        if not shutil.which(tool) and any(re.search(rf"\b{tool} ", code) for code in commands):
            pytest.skip(f"{tool} is not on PATH")
    runnable = [code for code in commands if "grpcurl" not in code or shutil.which("grpcurl")]

    # The README must put hearth on the PATH by itself.
    folders = [Path(sys.executable).parent, os.environ["PATH"]]
    folders = folders if page == ROOT / "README.md" else [checkout / "build/bin", *folders]
    environment = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    environment |= {"PATH": os.pathsep.join(map(str, folders)), "MODEL": HUB_NAME}
    script = on_free_ports("".join(["exec </dev/null\n", *runnable]))
    shell = sandbox.start("bash", "-euxo", "pipefail", "-c", script, cwd=checkout, env=environment)
    assert shell.wait(DEADLINE) == 0, shell.log()
    if runnable != commands:
        pytest.skip("grpcurl is not on PATH; the page's other commands passed")


def prose_of(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors_of(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    """Each relative link's file and anchor."""
    for link in re.findall(r"\]\(([^)\s]+)\)", prose_of(page)):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def test_links_and_anchors_resolve():
    broken = [
        f"{name_of(page)}: {target}#{anchor}"
        for page in PAGES
        for target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]
    assert broken == []


def test_the_readme_links_every_page():
    linked = {target for target, _ in links_of(ROOT / "README.md")}
    assert set(PAGES) - linked == {ROOT / "README.md"}


def test_source_paths_exist():
    missing = [
        f"{name_of(page)}: {path}"
        for page in PAGES
        for path in SOURCE_PATH.findall(page.read_text(encoding="utf-8"))
        if not (ROOT / path.rstrip(".")).exists()
    ]
    assert missing == []
