"""A chat whose template drops earlier reasoning, on a model whose state cannot be cut back."""

import os
import signal

from support.processes import wait_until
from support.server import content
from support.tiny_model import random_text

TURNS = 10
MOST_REREAD = 64


def check_long_chat(server, forgetful):
    """Each turn computes little beyond its news, and answers as a server with no prefixes does."""
    messages, known = [{"role": "system", "content": random_text(50)}], 0
    for turn in range(TURNS):
        messages.append({"role": "user", "content": random_text(3 + 2 * turn, seed=turn)})
        fields = {"messages": messages, "max_tokens": 24, "logprobs": 5}
        if turn == TURNS // 2:
            os.kill(server.sandbox.worker("GPU"), signal.SIGKILL)
            wait_until(lambda: server.stats().worker_restarts == 1, "new workers")
            assert server.generate(**fields).usage.cached_tokens == 0
        before = server.stats().prompt_tokens
        answer = server.generate(**fields)
        computed = server.stats().prompt_tokens - before
        assert content(answer) == content(forgetful.generate(**fields))
        assert answer.reasoning
        assert computed <= answer.usage.prompt_tokens - known + MOST_REREAD, turn
        known = answer.usage.prompt_tokens
        reply = f"<think>\n{answer.reasoning}\n</think>\n\n{random_text(9, seed=100 + turn)}"
        messages.append({"role": "assistant", "content": reply})

    other = {"messages": [messages[0], {"role": "user", "content": "?"}], "max_tokens": 4}
    answer = server.generate(**other)
    assert content(answer) == content(forgetful.generate(**other))
    assert answer.usage.cached_tokens > answer.usage.prompt_tokens - 2 * MOST_REREAD > 0
