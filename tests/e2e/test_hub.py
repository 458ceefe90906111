"""The program against a hub on loopback. tests/unit/hub has the faults of network and cache."""

import re

import numpy as np
import pytest

from support.gguf_file import write_gguf
from support.hub import MOST_SENT
from support.programs import assert_refused, hearth, hearth_json

HUGE = 20 * 10**9


def test_a_downloaded_model_runs_like_the_file_and_again_offline(hub, model_file, monkeypatch):
    def answer(model):
        return hearth_json("run", model, "-p", "Hello", "-n", 4, "--temp", 0)["tokens"]

    hub.publish(model_file)
    expected = answer(model_file)
    assert answer("acme/tiny") == expected
    hub.publish(model_file)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert (answer("acme/tiny"), hub.sent) == (expected, 0)


def fetch(model="acme/tiny"):
    done = hearth("tokenize", model, "-p", "Hello")
    assert done.returncode == 0, done.stderr
    return done.stderr


def test_a_rate_limit_is_waited_out(hub, model_file):
    limits = [("RateLimit", '"api";r=0;t=0'), ("RateLimit", '"pages";r=7;t=200')]
    refusals = iter([(429, [*limits, ("X-Error-Message", "Slow down")])])
    hub.refuse = lambda _: next(refusals, None)
    hub.publish(model_file)
    assert re.search(r"retrying in 1\.0 s: .*Slow down", fetch())


def test_a_public_model_downloads_with_an_expired_token(hub, model_file, monkeypatch):
    expired = (401, [("X-Error-Message", 'User Access Token "old" is expired')])
    hub.refuse = lambda request: "Authorization" in request.headers and expired
    hub.publish(model_file)
    monkeypatch.delenv("HF_HUB_DISABLE_IMPLICIT_TOKEN")
    monkeypatch.setenv("HF_TOKEN", "hf_example")
    assert fetch().count('"old" is expired') == 1
    assert fetch() == ""


def test_a_file_is_asked_for_only_in_bounded_ranges(hub, model_file):
    def refuse(request):
        bounded = re.fullmatch(r"bytes=\d+-\d+", request.headers.get("Range", ""))
        return "/resolve/" in request.path and not bounded and (403, [])

    hub.refuse = refuse
    hub.publish(model_file)
    fetch()


def test_a_tag_takes_the_plain_model(hub, model_file):
    hub.names = ("mtp-m-Q4_K_M.gguf", "m-UD-Q4_K_M.gguf", "m-Q4_K_M.gguf")
    hub.publish(model_file)
    assert "downloading acme/tiny/m-Q4_K_M.gguf" in fetch("acme/tiny:Q4_K_M")


def add_integers(writer):
    writer.add_tensor("blk.0.attn_q.bias", np.zeros(96, np.int16))


@pytest.mark.parametrize(
    ("options", "phrase", "ranges"),
    [
        ({"architecture": "mamba"}, "'mamba'", True),
        ({"architecture": "mamba"}, "'mamba'", False),
        ({"amend": add_integers}, "I16", True),
        ({"amend": lambda writer: writer.add_tokenizer_pre("unheard-of")}, "unheard-of", True),
    ],
)
def test_a_huge_foreign_gguf_is_refused_from_its_header(
    hub, model, tmp_path, options, phrase, ranges
):
    hub.publish(write_gguf(tmp_path / "m.gguf", model, **options), HUGE, ranges=ranges)
    assert_refused(hearth("run", "acme/tiny", "-p", "Hello"), "acme/tiny/m.gguf", phrase)
    assert hub.sent < MOST_SENT


def test_tokenize_takes_a_gguf_of_any_architecture(hub, model, model_file, tmp_path):
    hub.publish(write_gguf(tmp_path / "m.gguf", model, architecture="mamba"))
    expected = hearth_json("tokenize", model_file, "-p", "Hello")
    assert hearth_json("tokenize", "acme/tiny", "-p", "Hello") == expected
