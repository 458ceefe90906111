"""`hearth run` at a pseudo-terminal, and the other ways to give it a prompt."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import termios

import pexpect
import pytest

from support.programs import DEADLINE, parse_result, program, run, words
from support.scripted_model import CUE_TEMPLATE, ScriptedModel
from support.tiny_tokenizer import encode, encode_chat

READY = "\x1b[?2004h"
LEFT, UP = "\x1b[D", "\x1b[A"


class Terminal(pexpect.spawn):
    def say(self, keys):
        """It reads while it types, as a terminal does."""
        data = keys.encode()
        os.set_blocking(self.child_fd, False)
        while data:
            with contextlib.suppress(BlockingIOError):
                data = data[os.write(self.child_fd, data) :]
            if data:
                self.expect([pexpect.TIMEOUT], timeout=0.001)
        return self.until_ready()

    def until_ready(self):
        self.expect_exact(READY)
        shown = self.before
        self.expect_exact("> ")
        return shown

    def result(self, keys):
        (line,) = (line for line in self.say(keys).splitlines() if '"prompt_tokens"' in line)
        return json.loads(line[line.index("{") :])


@pytest.fixture
def terminal(model_file):
    with contextlib.ExitStack() as stack:

        def start(*options, path=model_file):
            command = words("run", path, "--temp", 0, *options)
            environment = os.environ | {"TERM": "xterm", "LC_ALL": "C"}
            environment.pop("NO_COLOR", None)
            child = Terminal(
                str(program("hearth")), command, env=environment, encoding="utf-8", timeout=DEADLINE
            )
            stack.callback(child.close, force=True)
            child.loading = child.until_ready()
            return child

        yield start


def asked(text, *before):
    return encode_chat(*before, ("user", text))


def test_editing_history_pastes_and_several_lines(terminal):
    chat = terminal("--json", "-n", 0, "-c", 256)
    assert "loading " in chat.loading
    for keys, text in [
        (f"héllo wrld{LEFT * 3}o\r", "héllo world"),
        (f"{UP}{UP}!\r", "héllo world!"),
        ("\x1b[200~one\r\ttwo\r\n/clear\x1b[201~ 東\r", "one\n\ttwo\n/clear 東"),
        ("one\rtwo\rthree\r", "one\ntwo\nthree"),
        ("one\x1b\rtwo\r", "one\ntwo"),
        ("/etc/hosts is it\r", "/etc/hosts is it"),
    ]:
        assert chat.result(keys)["prompt_tokens"] == asked(text)
        assert "forgotten" in chat.say("/clear\r")
    chat.send("one\\\r")
    chat.expect("\n")
    assert chat.result("two\r")["prompt_tokens"] == asked("one\ntwo")


def test_a_line_of_20000_characters_arrives_whole(terminal):
    text = " ".join(f"w{i:03}" for i in range(4000))[:20000].ljust(20000, "x")
    chat = terminal("--json", "-n", 0, "-c", 32768)
    assert chat.result(text + "\r")["prompt_tokens"] == asked(text)
    assert not termios.tcgetattr(chat.child_fd)[3] & termios.ICANON


def test_commands(terminal):
    chat = terminal("--json", "-n", 0, "--system", "Old")
    assert all(name in chat.say("/help\r") for name in ("/clear", "/system", "/stats"))
    chat.say("/system Be brief.\r")
    assert chat.result("a\r")["prompt_tokens"] == asked("a", ("system", "Be brief."))
    assert "1 turns are remembered" in chat.say("/stats\r")
    assert "no command /claer" in chat.say("/claer\r")
    chat.say("/system -\r")
    assert chat.result("b\r")["prompt_tokens"] == asked("b", ("user", "a"), ("assistant", ""))
    chat.sendeof()
    chat.expect(pexpect.EOF)
    assert chat.wait() == 0
    assert termios.tcgetattr(chat.child_fd)[3] & termios.ECHO


def test_ctrl_c_stops_the_answer_alone_and_reasoning_is_dim(terminal, tmp_path):
    scripts = {"R": ["<think>", "Hm", "</think>", "Yes", "\x1b[2J"]}
    path = ScriptedModel(tmp_path / "model.gguf", scripts, CUE_TEMPLATE + "{# <think> #}").path
    chat = terminal("-c", 1 << 18, "--draft", "off", path=path)
    chat.send("never ending\r")
    chat.expect_exact("." * 50)
    chat.say("\x03")
    chat.send("half a li")
    chat.expect_exact("li")
    chat.say("\x03")
    assert "1 turns" in chat.say("/stats\r")
    assert "\x1b[2mHm\x1b[0m\r\n\r\nYes␛[2J" in chat.say("R\r")


def test_a_full_context_drops_the_oldest_turns_and_keeps_the_system_message(terminal):
    chat = terminal("--json", "-n", 4, "--ignore-eos", "-c", 160, "--system", "Be brief.")
    system = asked("", ("system", "Be brief."))[:12]
    lengths = []
    for turn in range(12):
        prompt = chat.result(f"turn {turn}\r")["prompt_tokens"]
        assert prompt[:12] == system
        assert prompt[-len(asked(f"turn {turn}")) :] == asked(f"turn {turn}")
        lengths.append(len(prompt))
    assert lengths != sorted(lengths)
    assert "oldest" in chat.say("x" * 100 + "\r")
    assert "160" in chat.say("x" * 200 + "\r")
    assert "1 turns" in chat.say("/stats\r")


@pytest.mark.parametrize(
    ("options", "piped", "text"),
    [
        (("Why", "so?"), "", "Why so?"),
        (("Sum up:",), "a\nb\n", "Sum up:\n\na\nb\n"),
        (("-p", "Sum up:"), "\ufeffa", "Sum up:\n\na"),
    ],
)
def test_piped_input_is_added_to_a_given_prompt(model_file, options, piped, text):
    done = run(
        program("hearth"), "run", model_file, *options, "--raw", "-n", 0, "--json", stdin=piped
    )
    assert parse_result(done)["prompt_tokens"] == encode(text)


def test_input_from_a_socket_is_added_too(model_file):
    ours, theirs = socket.socketpair()
    with ours:
        ours.sendall(b"b")
    with theirs:
        command = words(program("hearth"), "run", model_file, "a", "--raw", "-n", 0, "--json")
        output = subprocess.check_output(command, stdin=theirs, timeout=DEADLINE)
    assert json.loads(output)["prompt_tokens"] == encode("a\n\nb")


def test_a_signal_leaves_the_terminal_usable(terminal):
    chat = terminal()
    assert not chat.getecho()
    chat.kill(signal.SIGTERM)
    chat.expect(pexpect.EOF)
    assert chat.getecho()
