"""hearth run, tokenize and bench, as a user types them."""

import json
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.forward_pass import greedy_tokens
from support.gguf_file import write_gguf
from support.model_folder import write_folder
from support.programs import assert_refused, hearth, hearth_json, program, run
from support.tiny_tokenizer import decode, encode, encode_chat

PROMPT = "The cold neurons stay in RAM, naïvely."
GREEDY = ("--temp", 0, "--ignore-eos")


def continue_prompt(path, *options):
    return hearth_json("run", path, "--raw", "-p", PROMPT, *options)


@pytest.fixture(scope="module")
def expected(model):
    return greedy_tokens(model, encode(PROMPT), 24)


@pytest.mark.parametrize("write", [write_gguf, write_folder])
def test_run_gives_the_greedy_tokens_of_the_reference(model, expected, tmp_path, write):
    result = continue_prompt(write(tmp_path / "model", model), "-n", 24, *GREEDY)
    assert result["prompt_tokens"] == encode(PROMPT)
    assert result["tokens"] == expected
    assert result["text"] == decode(expected)
    assert result["finish_reason"] == "length"


@pytest.mark.parametrize("fraction", [0, 0.3, 1])
def test_hot_fraction_divides_the_neurons(model, model_file, fraction):
    result = continue_prompt(model_file, "-n", 1, "--hot-fraction", fraction)
    neurons = model.config.layers * model.config.neurons
    assert result["hot_neurons"] + result["cold_neurons"] == neurons
    # Whole groups of 32 are placed.
    assert abs(result["hot_neurons"] - fraction * neurons) < 32


def test_plain_output_is_only_the_text(model_file, expected):
    done = hearth("run", model_file, "--raw", "-p", PROMPT, "-n", 24, *GREEDY)
    assert done.returncode == 0
    # Text mode reads every kind of line ending as a line feed.
    assert done.stdout.splitlines() == (decode(expected) + "\n").splitlines()
    assert "tokens/s" in done.stderr


def test_prompt_from_a_file_or_a_pipe(model_file, tmp_path):
    (tmp_path / "prompt").write_text(PROMPT, encoding="utf-8")
    for source, piped in ((tmp_path / "prompt", ""), ("-", PROMPT)):
        result = hearth_json("run", model_file, "--raw", "-f", source, "-n", 1, stdin=piped)
        assert result["prompt_tokens"] == encode(PROMPT)


def test_a_seed_repeats_and_another_differs(model_file):
    def sample(*seed):
        return continue_prompt(model_file, "-n", 48, "--temp", 2, "--ignore-eos", *seed)["tokens"]

    assert sample("--seed", 7) == sample("--seed", 7) != sample("--seed", 8)
    assert sample() != sample()


@pytest.mark.parametrize("narrowing", [("--top-k", 1), ("--top-p", 0)])
def test_sampling_narrowed_to_one_token_is_greedy(model_file, expected, narrowing):
    result = continue_prompt(model_file, "-n", 24, "--temp", 5, "--ignore-eos", *narrowing)
    assert result["tokens"] == expected


def test_a_prompt_goes_into_the_chat_template(model_file):
    result = hearth_json("run", model_file, "--system", "Be brief.", "-p", "Hello", "-n", 1)
    assert result["prompt_tokens"] == encode_chat(("system", "Be brief."), ("user", "Hello"))


def test_chat_from_stdin_remembers_the_conversation(model, model_file):
    done = hearth("run", model_file, "-n", 8, *GREEDY, "--json", stdin="Hello\r\n\nAnd then?")
    assert done.returncode == 0, done.stderr
    first, second = map(json.loads, done.stdout.rstrip("\n").split("\n"))
    turns = [("user", "Hello"), ("assistant", first["text"]), ("user", "And then?")]
    assert first["prompt_tokens"] == encode_chat(turns[0])
    assert second["prompt_tokens"] == encode_chat(*turns)
    assert second["tokens"] == greedy_tokens(model, encode_chat(*turns), 8)


@pytest.mark.parametrize("write", [write_gguf, write_folder])
def test_an_end_token_stops_unless_ignored(model, expected, tmp_path, write):
    end = expected[5]
    path = write(tmp_path / "model", model.with_config(end_token=end))
    stopped = continue_prompt(path, "-n", 24, "--temp", 0)
    assert (stopped["tokens"], stopped["finish_reason"]) == (
        expected[: expected.index(end)],
        "stop",
    )
    assert continue_prompt(path, "-n", 24, *GREEDY)["tokens"] == expected


def test_zero_tokens(model_file):
    result = continue_prompt(model_file, "-n", 0)
    assert (result["text"], result["tokens"], result["finish_reason"]) == ("", [], "length")


@pytest.mark.parametrize("room", [1, 10])
def test_generation_ends_when_the_context_is_full(model_file, expected, room):
    result = continue_prompt(model_file, "-c", len(encode(PROMPT)) + room, *GREEDY)
    assert (result["tokens"], result["finish_reason"]) == (expected[:room], "length")


def test_a_prompt_that_fills_the_context_is_refused(model_file):
    length = len(encode(PROMPT))
    assert_refused(hearth("run", model_file, "--raw", "-p", PROMPT, "-c", length), length, "ctx")


@pytest.mark.parametrize("name", ["sha256-0123abcd", "modèle à l'essai.gguf"])
def test_a_gguf_may_have_any_name(model_file, expected, tmp_path, name):
    path = shutil.copy(model_file, tmp_path / name)
    assert continue_prompt(path, "-n", 24, "--hot-fraction", 0.3, *GREEDY)["tokens"] == expected


def test_a_relative_folder_with_spaces_and_accents(model, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = write_folder(tmp_path / "mes modèles", model).name
    assert continue_prompt(name, "-n", 24, "--hot-fraction", 0.3, *GREEDY)["tokens"] == expected


@pytest.mark.parametrize("write", [write_gguf, write_folder])
def test_tokenize(model, tmp_path, write):
    path = write(tmp_path / "model", model)
    text = "<|im_start|>" + PROMPT
    assert hearth_json("tokenize", path, "-p", text) == {"tokens": encode(text)}
    assert hearth("tokenize", path, "-p", text).stdout.split() == list(map(str, encode(text)))
    # Decoding drops control tokens, so the text survives only if none was parsed.
    assert decode(hearth_json("tokenize", path, "-p", text, "--no-special")["tokens"]) == text


@pytest.mark.parametrize("vocabulary", ["llama-spm", "gpt-2"])
def test_tokenize_the_cases_of_llama_cpp(test_data, tmp_path, vocabulary):
    path = test_data / "vocab" / f"ggml-vocab-{vocabulary}.gguf"
    texts = path.with_suffix(".gguf.inp").read_bytes().split(b"\n__ggml_vocab_test__\n")[:-1]
    lines = path.with_suffix(".gguf.out").read_text().splitlines()
    assert len(texts) > 40

    def tokenize(index):
        case = tmp_path / f"case-{index}"
        case.write_bytes(texts[index])
        return hearth_json("tokenize", path, "--no-special", "-f", case)["tokens"]

    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(tokenize, range(len(texts))))
    assert actual == [[int(word) for word in line.split()] for line in lines]


def test_bench_counts_the_bytes_of_a_token(model, model_file):
    result = hearth_json("bench", model_file, "-p", 8, "-n", 4, "--hot-fraction", 0.3, "--no-skip")
    for key in ("prefill_tokens_per_s", "decode_tokens_per_s", "bandwidth_share"):
        assert result[key] > 0
    # Of the embedding, one row is read. The KV cache of so few tokens adds under 1%.
    weights = sum(values.nbytes for name, values in model.weights.items() if "embed" not in name)
    assert result["bytes_per_token"] == pytest.approx(weights, rel=0.02)


def test_bench_on_a_synthetic_shape():
    done = hearth("bench", "--synthetic", "tiny", "-p", 4, "-n", 4, "--batch", 2)
    assert done.returncode == 0, done.stderr
    labels = [line.split()[0] for line in done.stdout.splitlines() if line[0] != " "]
    assert labels == ["weights", "prefill", "decode", "RAM"]


@pytest.mark.parametrize(
    ("command", "phrase"),
    [
        ("frobnicate", "frobnicate"),
        ("run", "MODEL"),
        ("run MODEL --bogus", "--bogus"),
        ("run MODEL -n -1", "--max-tokens"),
        ("run MODEL -n many", "--max-tokens"),
        ("run MODEL --temp nan", "--temp"),
        ("run MODEL --hot-fraction 1.5", "--hot-fraction"),
        ("run MODEL --threads 0", "--threads"),
        ("run MODEL --ctx 1", "--ctx"),
        ("run MODEL --quant q3_k", "--quant"),
        ("run MODEL --transport pigeon", "--transport"),
        ("run MODEL -p a -f b", "--file"),
        ("run MODEL -f /no/such/prompt", "/no/such/prompt"),
        ("run MODEL -p ''", "empty"),
        ("run MODEL -p a --cpu-worker /no/such/worker", "/no/such/worker"),
        ("tokenize MODEL", "-p TEXT"),
        ("bench", "--synthetic"),
        ("bench --synthetic 3t", "3t"),
        ("bench MODEL -p 64 -c 32", "--ctx"),
        ("serve MODEL --grpc 127.0.0.1", "HOST:PORT"),
    ],
)
def test_bad_flags_are_refused(model_file, command, phrase):
    arguments = [model_file if word == "MODEL" else word for word in shlex.split(command)]
    assert_refused(hearth(*arguments), phrase)


def test_stdin_is_read_from_where_it_stands(model_file, tmp_path):
    (tmp_path / "text").write_text("skipped\nkept")
    script = '{ read -r _; "$0" tokenize "$1" -f -; } <"$2"'
    done = run("sh", "-c", script, program("hearth"), model_file, tmp_path / "text")
    assert done.stdout == hearth("tokenize", model_file, "-p", "kept").stdout != ""
