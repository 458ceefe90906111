"""Text files as Windows saves them, under names with spaces and accents."""

import json

import pytest

from support.model_folder import write_folder
from support.programs import assert_refused, hearth, hearth_json
from support.tiny_model import random_text
from support.tiny_tokenizer import TOKENIZER, encode

PROMPT = "Café 🦙\r\nthe second line\r\n"
OPTIONS = ("--raw", "-n", 4, "--temp", 0, "--ignore-eos", "--device", "host")
# The byte order mark, and the encoding.
FORMS = {
    "utf-8": ("", "utf-8"),
    "utf-8-bom": ("\ufeff", "utf-8"),
    "utf-16-le-bom": ("\ufeff", "utf-16-le"),
    "utf-16-be-bom": ("\ufeff", "utf-16-be"),
}


def save(path, text, form):
    mark, encoding = FORMS[form]
    path.write_bytes((mark + text).encode(encoding))
    return path


def resave_folder(folder, form):
    for path in [*folder.glob("*.json"), *folder.glob("*.txt")]:
        text = path.read_text(encoding="utf-8")
        if path.suffix == ".json":
            text = json.dumps(json.loads(text), indent=1, ensure_ascii=False)
        save(path, text.replace("\n", "\r\n"), form)


@pytest.fixture(scope="module")
def expected(model_file):
    return hearth_json("run", model_file, "-p", PROMPT, *OPTIONS)["tokens"]


@pytest.mark.parametrize("form", FORMS)
def test_a_prompt_and_every_file_of_a_folder(model, expected, tmp_path, form):
    folder = write_folder(tmp_path / "mon modèle", model, shards=2)
    (folder / "generation_config.json").write_text('{"eos_token_id": [0, 2]}')
    resave_folder(folder, form)
    prompt = save(tmp_path / "ma requête.txt", PROMPT, form)
    result = hearth_json("run", folder, "-f", prompt, *OPTIONS)
    assert (result["prompt_tokens"], result["tokens"]) == (encode(PROMPT), expected)


@pytest.mark.parametrize("form", FORMS)
def test_vocab_and_merges(tmp_path, form):
    TOKENIZER.model.save(str(tmp_path))
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    resave_folder(tmp_path, form)
    assert hearth_json("tokenize", tmp_path, "-p", PROMPT)["tokens"] == encode(PROMPT)


def test_calibration_text_gives_the_same_profile(model_file, tmp_path):
    text = random_text(200).replace("a ", "é\r\n")
    profiles = []
    for form in ("utf-8", "utf-16-le-bom"):
        calibration = save(tmp_path / f"données {form}.txt", text, form)
        output = tmp_path / f"profil créé {form}"
        options = ("--calibration", calibration, "--tokens", 256, "--device", "host")
        hearth_json("prepare", model_file, *options, "-o", output)
        profiles.append(output.read_bytes())
    assert profiles[0] == profiles[1]


def test_json_in_another_encoding_is_refused(model, tmp_path):
    folder = write_folder(tmp_path / "model", model)
    (folder / "config.json").write_bytes('{"_name_or_path": "modèle"}'.encode("cp1252"))
    assert_refused(hearth("run", folder, "-p", "a"), "config.json", "byte 22", "save it as UTF-8")


def test_utf16_with_no_mark_is_refused(model_file, tmp_path):
    (path := tmp_path / "prompt.txt").write_text("plain words\n", encoding="utf-16-le")
    assert_refused(hearth("run", model_file, "-f", path), path, "not valid UTF-8", "byte 1")
    chat = hearth("run", model_file, "-n", 1, stdin=path.read_text())
    assert (chat.returncode, chat.stdout) == (2, "")
    assert "not valid UTF-8" in chat.stderr
