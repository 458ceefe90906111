from pathlib import Path

import pytest
from huggingface_hub import snapshot_download


@pytest.fixture(scope="session")
def smollm():
    files = ["config.json", "generation_config.json", "tokenizer*.json", "model.safetensors"]
    return Path(snapshot_download("HuggingFaceTB/SmolLM2-360M-Instruct", allow_patterns=files))


@pytest.fixture(scope="session")
def gpt2():
    files = ["config.json", "generation_config.json", "tokenizer*.json", "model.safetensors"]
    return Path(snapshot_download("openai-community/gpt2", allow_patterns=files))
