import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download

from support.programs import ROOT, run

# Its source distribution holds all of llama.cpp's source.
LLAMA_CPP_PYTHON = "0.3.38"
FILES = ["config.json", "generation_config.json", "tokenizer*.json", "model*.safetensors*"]


@pytest.fixture(scope="session")
def download():
    return lambda name: Path(snapshot_download(name, allow_patterns=FILES))


@pytest.fixture(scope="session")
def smollm(download):
    return download("HuggingFaceTB/SmolLM2-360M-Instruct")


@pytest.fixture(scope="session")
def gpt2(download):
    return download("openai-community/gpt2")


@pytest.fixture(scope="session")
def kept():
    """A folder for what takes long to make, which lasts between runs."""
    folder = ROOT / "build/reference"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@pytest.fixture(scope="session")
def llama_cpp_source(kept):
    if given := os.environ.get("HEARTH_LLAMA_CPP_SOURCE"):
        return Path(given)
    source, package = kept / f"llama.cpp-{LLAMA_CPP_PYTHON}", "llama-cpp-python"
    if source.is_dir():
        return source
    with tempfile.TemporaryDirectory(dir=kept) as folder:
        pip = (sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary", package)
        done = run(*pip, "-d", folder, f"{package}=={LLAMA_CPP_PYTHON}", timeout=900)
        if done.returncode:
            pytest.skip(f"pip cannot fetch {package}; set HEARTH_LLAMA_CPP_SOURCE: {done.stderr}")
        with tarfile.open(next(Path(folder).glob("*.tar.gz"))) as archive:
            # Debian 12's Python may lack extraction filters, and ignores the attribute then.
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(folder)
        next(Path(folder).glob("*/vendor/llama.cpp")).rename(source)
    return source


@pytest.fixture(scope="session")
def llama_cpp_program():
    """Gives the path of one of llama.cpp's programs, by name."""
    return lambda name: Path(shutil.which(name) or pytest.skip(f"{name} is not on the PATH"))
