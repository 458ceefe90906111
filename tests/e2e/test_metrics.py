"""/metrics, GetStats and the Grafana dashboard."""

import json
import os
import re
import signal
from itertools import accumulate

import numpy as np
import pytest

from support.gguf_file import write_gguf
from support.http_client import COMPLETIONS, SHORT, Connection, exchange, get, post, request_head
from support.metrics import Scrape, promtool, scrape
from support.processes import free_port, gated_worker, paused, wait_until
from support.programs import ROOT, hearth_json
from support.protos import api, raises_status
from support.scripted_model import ScriptedModel
from support.tiny_model import random_tokens

DASHBOARD = json.loads((ROOT / "deploy/grafana/hearth.json").read_text())
REASONS = ("stop", "length", "abort", "error")
# Each metric, and the field of Stats that must say the same.
NUMBERS = {
    "ready": "ready",
    "num_requests_running": "running_requests",
    "num_requests_waiting": "waiting_requests",
    "prompt_tokens_total": "started_prompt_tokens",
    "prefix_cache_queries_total": "started_prompt_tokens",
    "prefix_cache_hits_total": "cached_tokens",
    "computed_prompt_tokens_total": "prompt_tokens",
    "generation_tokens_total": "generated_tokens",
    "num_preemptions_total": "preemptions",
    "kv_cache_pages": "kv_pages",
    "steps_total": "steps",
    "density_ratio": "density",
    "hot_share_ratio": "hot_share",
    "worker_restarts_total": "worker_restarts",
}
HISTOGRAMS = {
    "request_queue_time_seconds": "queue_seconds",
    "time_to_first_token_seconds": "time_to_first_token_seconds",
    "inter_token_latency_seconds": "inter_token_seconds",
    "e2e_request_latency_seconds": "request_seconds",
    "request_prefill_time_seconds": "request_prefill_seconds",
    "request_decode_time_seconds": "request_decode_seconds",
    "request_prompt_tokens": "request_prompt_tokens",
    "request_generation_tokens": "request_generated_tokens",
}


def close(value):
    """The text has 16 digits."""
    return pytest.approx(value, rel=1e-12)


def agreed(server):
    """The metrics of a server that stands still, once GetStats has said the same."""
    metrics, stats = scrape(server), server.stats()
    for name, field in NUMBERS.items():
        assert metrics(name) == close(float(getattr(stats, field))), name
    for name, field in HISTOGRAMS.items():
        histogram = getattr(stats, field)
        buckets = [s for s in metrics.samples if s.name == f"hearth_{name}_bucket"]
        assert [float(s.labels["le"]) for s in buckets] == [*histogram.bounds, float("inf")]
        assert [s.value for s in buckets] == list(accumulate(histogram.bucket_counts))
        assert metrics(f"{name}_count") == histogram.count == buckets[-1].value
        assert metrics(f"{name}_sum") == close(histogram.sum)
    assert endings(metrics) == stats.ended_requests
    for name, phase in {"prefill": stats.prefill, "decode": stats.decode}.items():
        assert metrics("step_seconds_total", phase=name) == close(phase.seconds)
        for work in phase.workers:
            labels = {"worker": work.name, "phase": name}
            assert metrics("worker_busy_seconds_total", **labels) == close(work.busy_seconds)
            assert metrics("worker_wait_seconds_total", **labels) == close(work.wait_seconds)
            assert metrics("worker_read_bytes_total", **labels) == work.bytes_read
    return metrics


def endings(metrics):
    counts = {why: int(metrics("request_success_total", finished_reason=why)) for why in REASONS}
    return api.EndedRequests(**counts, rejected=int(metrics("requests_rejected_total")))


def test_the_values_of_known_requests(server, model):
    prompt = random_tokens(70)
    answers = [
        server.generate(token_ids=prompt, max_tokens=10),
        server.generate(token_ids=prompt + prompt, max_tokens=5),
    ]
    server.wait_until_idle()
    metrics = agreed(server)
    expected = {
        "ready": 1,
        "prompt_tokens_total": 210,
        "prefix_cache_hits_total": 64,
        "computed_prompt_tokens_total": 140,
        "generation_tokens_total": 15,
        "request_prompt_tokens_sum": 210,
        "request_generation_tokens_sum": 15,
        "request_queue_time_seconds_count": 2,
        "time_to_first_token_seconds_count": 2,
        "inter_token_latency_seconds_count": 13,
        "e2e_request_latency_seconds_count": 2,
        "decode_neurons_total": 13 * model.config.layers * model.config.neurons,
        "neurons": model.config.layers * model.config.neurons,
        "kv_cache_usage_perc": 0,
    }
    assert {name: metrics(name) for name in expected} == expected
    assert metrics("kv_cache_pages", state="cached") == 5
    assert [metrics("request_generation_tokens_bucket", le=n) for n in ("2", "5", "10")] == [
        0,
        1,
        2,
    ]
    assert endings(metrics) == api.EndedRequests(length=2)

    queue, prefill, decode = (
        sum(getattr(answer.timings, f"{span}_seconds") for answer in answers)
        for span in ("queue", "prefill", "decode")
    )
    assert metrics("request_queue_time_seconds_sum") == close(queue)
    assert metrics("request_prefill_time_seconds_sum") == close(prefill)
    assert metrics("request_decode_time_seconds_sum") == close(decode)
    assert metrics("time_to_first_token_seconds_sum") == close(queue + prefill)
    assert metrics("inter_token_latency_seconds_sum") == close(decode)
    assert metrics("e2e_request_latency_seconds_sum") == close(queue + prefill + decode)

    # Exact SwiGLU fires every neuron.
    assert metrics("density_ratio") == 1
    assert metrics("hot_share_ratio") == close(metrics("neurons", side="hot") / metrics("neurons"))

    server.generate(token_ids=prompt, max_tokens=0, prompt_logprobs=0)
    assert scrape(server)("time_to_first_token_seconds_count") == 2


def test_each_workers_time_and_bytes(server, model_file):
    server.generate(token_ids=[5], max_tokens=11)
    metrics = agreed(server)
    for phase in ("prefill", "decode"):
        for worker in ("gpu", "cpu0"):
            labels = {"worker": worker, "phase": phase}
            assert metrics("worker_busy_seconds_total", **labels) > 0
            assert metrics("worker_read_bytes_total", **labels) > 0
            busy = metrics("worker_busy_seconds_total", **labels)
            assert busy <= metrics("step_seconds_total", phase=phase)
    assert metrics("worker_wait_seconds_total") > 0
    bench = hearth_json("bench", model_file, "-p", 1, "-n", 10, "--hot-fraction", 0.3)
    assert metrics("worker_read_bytes_total", phase="decode") == 10 * bench["bytes_per_token"]


def test_density_follows_the_neurons_that_fire(serve, model, tmp_path):
    def half_silent(name, weight):
        return weight * (np.arange(len(weight)) % 2)[:, None] if "gate_proj" in name else weight

    weights = {name: half_silent(name, x).astype(x.dtype) for name, x in model.weights.items()}
    server = serve(path=write_gguf(tmp_path / "half.gguf", model.with_weights(weights)))
    server.generate(token_ids=[5], max_tokens=4)
    assert agreed(server)("density_ratio") == 0.5


def test_each_way_to_end_counts_and_a_restart_resets_nothing(serve, sandbox, tmp_path):
    script = ScriptedModel(tmp_path / "script.gguf", {"A": ["a E", "ND", "never"]})
    server = serve("--parallel", 1, "--max-waiting", 1, path=script.path)
    server.generate(prompt="A", ignore_eos=False)
    server.generate(prompt="A", stop=["END"])
    assert post(server, COMPLETIONS, {"prompt": "A", "stop": "END"}).status == 200
    assert post(server, COMPLETIONS, SHORT | {"stream": True}).status == 200
    post(server, COMPLETIONS, {"prompt": "A", "top_p": 2}).assert_error(400)
    server.wait_until_idle()

    with paused(sandbox.worker("GPU")):
        running = server.submit(prompt="B")
        wait_until(lambda: server.stats().used_kv_pages, "the first step")
        waiting = server.submit(prompt="B")
        server.wait_for_requests(2)
        post(server, COMPLETIONS, SHORT).assert_error(429)
        before = agreed(server)
        assert (before("num_requests_running"), before("num_requests_waiting")) == (1, 1)
        assert before("kv_cache_usage_perc") == close(1 / before("kv_cache_pages"))
        waiting.cancel()
        os.kill(sandbox.worker("GPU"), signal.SIGKILL)
    with raises_status("UNAVAILABLE"):
        running.result()
    wait_until(lambda: server.stats().ended_requests.abort, "the cancellation")
    wait_until(lambda: server.stats().worker_restarts, "new workers")
    server.wait_until_idle()

    after = agreed(server)
    assert endings(after) == api.EndedRequests(stop=3, length=1, abort=1, error=1, rejected=1)
    assert after("e2e_request_latency_seconds_count") == 4
    totals = after.series("counter", "histogram")
    assert all(totals[name] >= old for name, old in before.series("counter", "histogram").items())


def test_it_answers_while_loading_and_when_full_and_needs_no_key(serve, sandbox, model_file):
    gate, http = sandbox.folder / "gate", f"127.0.0.1:{free_port()}"
    options = ("--http", http, "--max-connections", 1, *gated_worker("GPU", gate))
    launcher = ("env", "HEARTH_API_KEY=key")
    server = serve(*options, address=f"unix:{sandbox.folder}/api", launcher=launcher)
    wait_until(lambda: sandbox.pids("hearth-cpu-worker"), "the load to begin")
    with Connection(http, request_head("GET", "/metrics")) as first:
        loading = Scrape(first.reply())
        assert loading("ready", model_name=str(model_file)) == loading("num_requests_waiting") == 0
        key = [("authorization", "Bearer key")]
        assert not server.stub.GetStats(api.GetStatsRequest(), metadata=key).ready
        gate.touch()
        server.process.wait_for_log("serving gRPC")
        get(server, "/v1/models").assert_error(429)
        assert scrape(server)("ready") == 1
    exchange(http, request_head("POST", "/metrics")).assert_error(405)
    promtool("check", "metrics", stdin=loading.text)


def test_promtool_accepts_it_whatever_the_models_name(serve, model_file, tmp_path):
    path = tmp_path / 'a "é" \\ {b}.gguf'
    path.symlink_to(model_file)
    server = serve(path=path)
    server.generate(prompt="a", max_tokens=3)
    metrics = scrape(server)
    assert {sample.labels["model_name"] for sample in metrics.samples} == {str(path)}
    promtool("check", "metrics", stdin=metrics.text)


@pytest.fixture(scope="module")
def busy_scrape(serve_module):
    server = serve_module()
    server.generate(prompt="a", max_tokens=3)
    return scrape(server)


def dashboard_queries():
    return [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]


def test_the_dashboard_and_the_docs_name_real_metrics(busy_scrape):
    series = {sample.name for sample in busy_scrape.samples}
    assert set() < set(re.findall(r"hearth_\w+", json.dumps(DASHBOARD))) <= series
    page = (ROOT / "docs/reference/metrics.md").read_text()
    rows = re.findall(r"^\| (`.*?) \|", page, re.MULTILINE)
    documented = {f"hearth_{name}" for row in rows for name in re.findall(r"`(\w+)`", row)}
    assert documented == set(re.findall(r"# TYPE (\w+)", busy_scrape.text))


def test_each_of_the_dashboards_queries_finds_data(busy_scrape, tmp_path):
    def expanded(query):
        query = query.replace("$__rate_interval", "4m")
        return re.sub(r"\$(model|instance)\b", ".*", query)

    series = busy_scrape.series("gauge", "counter", "histogram")
    found = [{"labels": "{}", "value": 1}]
    case = {
        "interval": "1m",
        "input_series": [
            {"series": name.replace("{", '{instance="a",', 1), "values": f"0+{value:f}x5"}
            for name, value in series.items()
        ],
        "promql_expr_test": [
            {"expr": f"count({expanded(query)}) > bool 0", "eval_time": "5m", "exp_samples": found}
            for query in dashboard_queries()
        ],
    }
    assert case["promql_expr_test"]
    (tmp_path / "queries.yml").write_text(json.dumps({"tests": [case]}))
    promtool("test", "rules", tmp_path / "queries.yml")
