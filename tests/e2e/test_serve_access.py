"""API keys, TLS, and what the server keeps to itself."""

import json
import os
import shlex
from pathlib import Path

import grpc
import pytest

from support.certificates import make_identity
from support.programs import DEADLINE, assert_refused, hearth, program
from support.protos import api, raises_status
from support.server import grpcurl, request

SHORT = {"prompt": "Hello", "max_tokens": 5}
FILE_KEYS, VARIABLE_KEY = ["first-key", "c2Vjb25kIQ==", "p@ss:w0rd!"], "third-key"
CALLS = {
    "Generate": request(**SHORT),
    "GenerateStream": request(**SHORT),
    "Tokenize": api.TokenizeRequest(text="a"),
    "Detokenize": api.DetokenizeRequest(token_ids=[5]),
    "GetModelInfo": api.GetModelInfoRequest(),
    "GetStats": api.GetStatsRequest(),
    "Trace": api.TraceRequest(seconds=0.001),
}


@pytest.fixture(scope="module")
def identity(tmp_path_factory):
    return make_identity(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="module")
def server(serve_module, identity, tmp_path_factory):
    keys = tmp_path_factory.mktemp("keys") / "keys.txt"
    keys.write_text("# A comment.\r" + "\r\n\r\n".join(FILE_KEYS))
    options = ("--api-key-file", keys, "--tls-cert", identity[0], "--tls-key", identity[1])
    launcher = ("env", f"HEARTH_API_KEY={VARIABLE_KEY}", "HEARTH_LOG=debug")
    return serve_module(*options, launcher=launcher, context=128)


@pytest.fixture
def client(server, identity):
    with server.client(grpc.ssl_channel_credentials(identity[0].read_bytes())) as trusting:
        yield trusting


def call(client, method, authorization, message=None):
    metadata = [("authorization", authorization)] if authorization else []
    send = getattr(client.stub, method)
    answer = send(message or CALLS[method], metadata=metadata, timeout=DEADLINE)
    return list(answer)[-1] if method in ("GenerateStream", "Trace") else answer


@pytest.mark.parametrize("method", api.DESCRIPTOR.services_by_name["Inference"].methods_by_name)
def test_every_method_needs_a_key(client, method):
    for wrong in (None, "Bearer", "Bearer ", "Bearer first-ke", "Bearer first-key2", "first-key"):
        with raises_status("UNAUTHENTICATED"):
            call(client, method, wrong)
    for key in (*FILE_KEYS, VARIABLE_KEY):
        assert call(client, method, f"Bearer {key}").ByteSize() > 0


def test_health_needs_none(client):
    assert client.health() == "SERVING"


def test_a_client_must_speak_tls_and_trust_the_certificate(server, tmp_path):
    stranger = grpc.ssl_channel_credentials(make_identity(tmp_path)[0].read_bytes())
    for credentials in (None, stranger):
        with server.client(credentials) as client, raises_status("UNAVAILABLE"):
            call(client, "GetStats", f"Bearer {VARIABLE_KEY}")


def test_grpcurl_with_tls_and_a_key(server, identity):
    body = json.dumps(SHORT | {"ignore_eos": True})
    arguments = ("-cacert", identity[0], "-d", body, server.address, "hearth.v1.Inference/Generate")
    done = grpcurl("-H", f"authorization: Bearer {VARIABLE_KEY}", *arguments)
    assert done.returncode == 0, done.stderr
    assert "FINISH_REASON_LENGTH" in done.stdout
    assert "Unauthenticated" in grpcurl(*arguments).stderr


def test_the_log_holds_no_prompt_answer_or_key(server, client):
    secret, key = "quixotic", f"Bearer {FILE_KEYS[0]}"
    messages = [{"role": "user", "content": secret}]
    answer = call(client, "Generate", key, request(prompt=secret, max_tokens=20, stop=[secret]))
    call(client, "GenerateStream", key, request(messages=messages, max_tokens=5))
    call(client, "Tokenize", key, api.TokenizeRequest(text=secret))
    for refused in (
        request(prompt=secret * 100),
        request(messages=[{"role": secret, "content": secret}]),
        request(messages=messages, template_arguments_json=f'{{"{secret}'),
    ):
        with raises_status("INVALID_ARGUMENT"):
            call(client, "Generate", key, refused)
    with raises_status("UNAUTHENTICATED"):
        call(client, "Generate", f"Bearer {secret}")
    log = server.process.log()
    assert server.address in log
    for text in (secret, answer.text[:8], *FILE_KEYS, VARIABLE_KEY):
        assert text not in log


@pytest.mark.parametrize("kind", ["GPU", "CPU"])
def test_workers_do_not_inherit_the_key(server, kind):
    environment = Path(f"/proc/{server.sandbox.worker(kind)}/environ").read_bytes().split(b"\0")
    assert b"HEARTH_LOG=debug" in environment
    assert f"HEARTH_API_KEY={VARIABLE_KEY}".encode() not in environment


def test_worker_sockets_are_private_whatever_the_umask(serve):
    script = 'stat -c "$0 in %a %u" "$(dirname "${HEARTH_WORKER_ADDRESS#unix:}")" >&2; exec "$1"'
    options = []
    for kind in ("cpu", "gpu"):
        command = ["sh", "-c", script, kind, str(program(f"hearth-{kind}-worker"))]
        options += [f"--{kind}-worker", shlex.join(command)]
    server = serve(*options, launcher=("sh", "-c", 'umask 0; exec "$@"', "sh"), context=64)
    for kind in ("cpu", "gpu"):
        assert f"{kind} in 700 {os.getuid()}\n" in server.process.log()


def test_a_server_never_starts_less_guarded_than_asked(model_file, identity, tmp_path, monkeypatch):
    def start(*options):
        return hearth("serve", model_file, "--grpc", "127.0.0.1:0", "--http", "off", *options)

    (chain, key), (_, other_key) = identity, make_identity(tmp_path)
    blank, missing = tmp_path / "blank", tmp_path / "missing"
    blank.write_text("\n \n")
    for path in (blank, missing):
        assert_refused(start("--api-key-file", path), path)
        assert_refused(start("--tls-cert", path, "--tls-key", key), path)
    assert_refused(start("--tls-cert", chain, "--tls-key", other_key), other_key)
    assert_refused(start("--tls-cert", chain), "--tls-key")
    assert_refused(start("--tls-key", key), "--tls-cert")
    monkeypatch.setenv("HEARTH_API_KEY", "")
    assert_refused(start(), "HEARTH_API_KEY")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('"s3cret"', "quotes"),
        ("'s3cret'", "quotes"),
        ("HEARTH_API_KEY=s3cret", "NAME=KEY"),
        ('export api_key = "s3cret"', "NAME=KEY"),
        ("HEARTH_API_KEY=", "NAME=KEY"),
        ('["s3cret"]', "JSON"),
        ("s3cret,other", "comma"),
        ("s3cret # mine", "space"),
    ],
)
def test_a_line_that_holds_more_than_a_key_is_refused(model_file, tmp_path, line, cause):
    (path := tmp_path / "keys").write_bytes(f"# Ours.\r\n\r\n{line}\r\n".encode())
    ports = ("--grpc", "127.0.0.1:0", "--http", "off")
    done = hearth("serve", model_file, *ports, "--api-key-file", path, timeout=10)
    assert_refused(done, path, "line 3", cause)
    assert "s3cret" not in done.stderr
