"""The context that is chosen without --ctx."""

from dataclasses import replace

import pytest

from support.architectures import IN_GGUF, LONGROPE, ORIGINAL
from support.gguf_file import write_gguf
from support.programs import hearth, hearth_json
from support.tiny_model import Config, random_model

ON_A_CARD = ("--gpu", "rtx3060", "--cpu-bandwidth", 40, "--stream-from", 600)


@pytest.mark.parametrize(
    ("config", "context"),
    [
        (Config(context=1 << 17), 32768),
        (Config(context=9000), 9000),
        (Config(context=300), 300),
        (replace(IN_GGUF["phi4-mini"], rope_scaling=LONGROPE | {ORIGINAL: 4096}), 4096),
    ],
)
def test_the_most_that_the_model_allows_is_taken_and_named(tmp_path, config, context):
    path = write_gguf(tmp_path / "model.gguf", random_model(config))
    assert f"a context of {context}" in hearth("run", path, "-p", "a", "-n", 1).stderr


@pytest.mark.parametrize("shape", ["35b-a3b", "27b", "oss-20b", "30b-a3b"])
def test_on_a_card_it_costs_under_a_twentieth_of_the_speed(shape):
    def plan(*options):
        return hearth_json("plan", "--synthetic", shape, *ON_A_CARD, *options)

    chosen, speed = plan(), "predicted_tokens_per_s"
    assert chosen["vram_bytes"] <= chosen["vram_budget_bytes"]
    assert chosen[speed] >= 0.95 * plan("-c", 4096)[speed]
    assert chosen["context"] == 32768 or plan("-c", 32768)[speed] < 0.95 * plan("-c", 4096)[speed]
    assert chosen["context"] == 32768 or shape != "35b-a3b"
