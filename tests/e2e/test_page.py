"""The page at /, in headless Chromium, and the figures that it shows."""

import shutil

import pytest

from support.architectures import GLM
from support.gguf_file import write_gguf
from support.http_client import get
from support.programs import DEADLINE
from support.scripted_model import CUE_TEMPLATE, ScriptedModel
from support.tiny_model import random_model

MARKUP = ["<script>", "window.ran = 1", "</script>", '<img src=x onerror="window.ran = 1">']


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="run deploy/install browser")
    program = shutil.which("chromium-headless-shell") or pytest.skip("run deploy/install browser")
    with (
        playwright.sync_playwright() as driver,
        driver.chromium.launch(executable_path=program) as chromium,
    ):
        yield chromium


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        context.set_default_timeout(1000 * DEADLINE)
        yield context.new_page()


def ask(page, text):
    page.fill("#words", text)
    page.press("#words", "Enter")


def wait_for_change(page, selector):
    before = page.text_content(selector)
    page.locator(selector).filter(has_not_text=before).wait_for(state="attached")


def test_it_asks_for_the_key_streams_shows_figures_and_runs_no_markup(serve, page, tmp_path):
    scripts = {"M": ["<think>", "Hm", "</think>", *MARKUP]}
    path = ScriptedModel(tmp_path / "model.gguf", scripts, CUE_TEMPLATE + "{# <think> #}").path
    server = serve("--alias", "<b>tiny</b>", path=path, launcher=("env", "HEARTH_API_KEY=right"))
    home, fetched, errors = f"http://{server.http_address}/", [], []
    page.on("request", lambda request: fetched.append(request.url))
    page.on("pageerror", lambda error: errors.append(error.message))
    page.goto(home)
    for key, shown in (("wrong", "#wrong-key"), ("right", "#model:has-text('<b>tiny</b>')")):
        page.fill("#key", key)
        page.press("#key", "Enter")
        page.wait_for_selector(shown)

    ask(page, "M")
    page.wait_for_selector(".text:has-text('onerror')")
    assert (page.text_content(".reasoning"), page.text_content(".text")) == ("Hm", "".join(MARKUP))
    page.wait_for_selector("#send:has-text('Send')")
    assert page.evaluate(
        "[window.ran, document.querySelectorAll('main script, img, b').length]"
    ) == [None, 0]

    ask(page, "never ending")
    page.wait_for_selector(".text:has-text('.....')")
    for _ in range(2):
        wait_for_change(page, "#generated")
    assert (page.text_content("#send"), float(page.text_content("#speed")) > 0) == ("Stop", True)
    assert page.locator(".process span").all_text_contents() == [
        "gateway",
        "GPU worker",
        "CPU worker",
    ]
    page.click("#send")
    page.wait_for_selector("#state:has-text('0 running')")

    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert not errors
    assert all(url.startswith(home) for url in fetched)
    assert get(server, "/stats").status == 401


def test_the_map_has_only_totals(serve, tmp_path):
    server = serve(path=write_gguf(tmp_path / "model.gguf", random_model(GLM)))

    def layers():
        return get(server, "/stats").json()["layers"]

    idle = layers()
    routed = [layer for layer in idle if layer["experts"]]
    assert {len(layer["hot"]) for layer in routed} == {GLM.experts.count}
    assert {"0", "1"} == set("".join(layer["hot"] for layer in routed))
    server.generate(prompt="a long prompt, " * 20, max_tokens=20)
    assert layers() == idle
    server.generate(prompt="another", max_tokens=20)
    assert all(set(layer["use"]) != {"0"} for layer in layers())
    assert "/stats" not in server.process.log()
