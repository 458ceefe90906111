"""Where a sampling option comes from: the request, the flags, the model, and then Hearth."""

import json

import pytest

from support.forward_pass import reference_logits
from support.gguf_file import write_gguf
from support.http_client import COMPLETIONS, post
from support.model_folder import write_folder
from support.programs import hearth, hearth_json
from support.protos import api
from support.scripted_model import table_model
from support.tiny_tokenizer import VOCABULARY, encode

PROMPT = "the sea and the land"
RUN = ("--raw", "-p", PROMPT, "-n", 24, "--ignore-eos", "--seed", 7)
OWN = {"temperature": 1.5, "top_k": 5, "top_p": 0.9, "min_p": 0.05, "repetition_penalty": 1.3}


def folder_with(tmp_path, model, settings):
    folder = write_folder(tmp_path / "model", model)
    (folder / "generation_config.json").write_text(json.dumps(settings))
    return folder


def gguf_with_own_settings(tmp_path, model):
    def amend(writer):
        writer.add_sampling_temp(OWN["temperature"])
        writer.add_sampling_top_k(OWN["top_k"])
        writer.add_sampling_top_p(OWN["top_p"])
        writer.add_sampling_min_p(OWN["min_p"])
        writer.add_sampling_penalty_repeat(OWN["repetition_penalty"])

    return write_gguf(tmp_path / "model.gguf", model, amend=amend)


def grpc_text(server, **sampling):
    return server.generate(prompt=PROMPT, max_tokens=24, sampling=api.Sampling(**sampling)).text


def http_text(server, **sampling):
    body = {"prompt": PROMPT, "max_tokens": 24, "ignore_eos": True, **sampling}
    return post(server, COMPLETIONS, body).json()["choices"][0]["text"]


@pytest.fixture(scope="module")
def plain(serve_module):
    """Its model has no settings."""
    return serve_module(context=64)


@pytest.mark.parametrize("form", ["folder", "gguf"])
def test_the_request_then_the_flags_then_the_model(serve, plain, model, tmp_path, form):
    in_folder = form == "folder"
    path = (
        folder_with(tmp_path, model, OWN) if in_folder else gguf_with_own_settings(tmp_path, model)
    )
    own = grpc_text(plain, seed=7, **OWN)
    assert hearth_json("run", path, *RUN, "--hot-fraction", 0.3)["text"] == own
    server = serve("--top-k", 50, "--presence-penalty", 1, path=path, context=64)
    flags = {"top_k": 50, "presence_penalty": 1}
    texts = {own, grpc_text(plain, seed=7)}
    for asked in ({}, {"top_k": 2, "presence_penalty": 0}, {"min_p": 0, "temperature": 3}):
        expected = grpc_text(plain, seed=7, **OWN | flags | asked)
        assert grpc_text(server, seed=7, **asked) == http_text(server, seed=7, **asked) == expected
        texts.add(expected)
    assert len(texts) == 5


def test_a_greedy_model_with_a_penalty_and_a_banned_token(model, tmp_path):
    tokens = encode(PROMPT)
    banned = int(reference_logits(model, tokens)[-1].argmax())
    settings = {"do_sample": False, "temperature": 2, "repetition_penalty": 1.1}
    folder = folder_with(tmp_path, model, settings | {"suppress_tokens": [banned, VOCABULARY]})
    for token in hearth_json("run", folder, *RUN)["tokens"]:
        logits = reference_logits(model, tokens)[-1]
        for seen in set(tokens):
            logits[seen] *= 1 / 1.1 if logits[seen] > 0 else 1.1
        logits[banned] = -1e9
        assert token == logits.argmax()
        tokens.append(token)


@pytest.mark.parametrize(("window", "returns"), [(1, True), (2, False)])
def test_the_penalty_keeps_to_the_window_of_a_gguf(tmp_path, window, returns):
    def amend(writer):
        writer.add_sampling_penalty_repeat(1000)
        writer.add_sampling_penalty_last_n(window)

    a, b = encode("AB")
    path = write_gguf(tmp_path / "model.gguf", table_model({a: b, b: a}, VOCABULARY), amend=amend)
    options = ("--raw", "-p", "A", "-n", 2, "--top-k", 0, "--seed", 1, "--ignore-eos")
    assert (hearth_json("run", path, *options)["tokens"] == [b, a]) == returns


def test_a_setting_that_cannot_be_followed_is_named(model, tmp_path):
    settings = {"top_p": 7, "temperature": "hot", "no_repeat_ngram_size": 3, "num_beams": 1}
    done = hearth("run", folder_with(tmp_path, model, settings | {"top_k": -1}), *RUN)
    assert done.returncode == 0
    named = {key for key in (*settings, "top_k") if f"setting {key} is not used" in done.stderr}
    assert named == {"top_p", "temperature", "no_repeat_ngram_size"}


def test_a_seed_of_minus_one_is_random(plain, model_file):
    wide = {"temperature": 100, "top_k": 0, "top_p": 1}
    assert http_text(plain, seed=-1, **wide) != http_text(plain, seed=-1, **wide)
    assert http_text(plain, seed=-2, **wide) == http_text(plain, seed=-2, **wide)
    options = (*RUN[:-1], -1, "--temp", 100)
    assert hearth_json("run", model_file, *options) != hearth_json("run", model_file, *options)
