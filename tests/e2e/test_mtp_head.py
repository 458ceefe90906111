"""An MTP head's logits, from each kind of file that holds one."""

from dataclasses import replace

import numpy as np
import pytest

from support.architectures import GLM, MIXTURES, QWEN35
from support.gguf_file import write_gguf
from support.logits import FLOAT_KL_BOUND, mean_kl
from support.model_folder import write_folder
from support.mtp import (
    head_logits,
    random_head,
    reference_head_logits,
    write_folder_with_head,
    write_gguf_with_head,
    write_head_alone,
)
from support.programs import assert_refused, hearth, hearth_json, parse_result
from support.tiny_model import random_model

CONFIGS = {"qwen35": QWEN35, "qwen35-moe": MIXTURES["qwen35-moe"], "glm": GLM}
RUN = ("-p", "hi", "-n", 3, "--device", "host")


@pytest.mark.parametrize("name", CONFIGS)
def test_its_logits(tmp_path, simulator, name):
    model = random_model(CONFIGS[name])
    head = random_head(model)
    whole = write_gguf_with_head(tmp_path / "whole.gguf", model, head)
    alone = write_head_alone(tmp_path / "head.gguf", model.config, head)
    for actual in (
        head_logits(whole),
        head_logits(whole, **simulator.job),
        head_logits(write_gguf(tmp_path / "bare.gguf", model), alone),
        head_logits(write_folder_with_head(tmp_path / "folder", model, head)),
    ):
        assert mean_kl(reference_head_logits(model, head), actual) < FLOAT_KL_BOUND


def test_auto_takes_a_head_from_the_file_or_from_beside_it(tmp_path):
    model = random_model(QWEN35)
    head, bare = random_head(model), write_gguf(tmp_path / "m-F32.gguf", model)
    whole = write_gguf_with_head(tmp_path / "whole.gguf", model, head)
    assert hearth_json("run", whole, *RUN)["drafters"] == ["mtp", "ngram"]
    assert hearth_json("run", bare, *RUN)["drafters"] == ["ngram"]
    assert_refused(hearth("run", bare, *RUN, "--draft", "mtp"), "needs an MTP head")
    alone = write_head_alone(tmp_path / "mtp-m-F32.gguf", QWEN35, head)
    assert hearth_json("run", bare, *RUN)["drafters"] == ["mtp", "ngram"]
    assert hearth_json("run", bare, *RUN, "--draft", alone)["drafters"] == ["mtp"]
    assert_refused(hearth("run", alone, *RUN), "is an MTP head", "--draft")


def test_a_head_that_cannot_be_used_fails_only_a_run_that_asks_for_it(tmp_path):
    model, deeper = random_model(QWEN35), replace(QWEN35, layers=6)
    write_head_alone(tmp_path / "mtp-other.gguf", deeper, random_head(model))
    broken = model.with_weights({"mtp.fc.weight": np.ones((96, 192), np.float32)})
    head = random_head(model)
    head.weights["join.weight"][3, 5] = np.nan
    for path, cause in (
        (write_gguf_with_head(tmp_path / "nan.gguf", model, head), "eh_proj"),
        (write_gguf(tmp_path / "m.gguf", model), "head of another model"),
        (write_folder(tmp_path / "folder", broken), "lacks the tensor mtp.layers.0"),
    ):
        done = hearth("run", path, *RUN, "--json")
        assert parse_result(done)["drafters"] == ["ngram"]
        assert cause in done.stderr
        assert_refused(hearth("run", path, *RUN, "--draft", "mtp"), cause)
