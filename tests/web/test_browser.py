"""The dashboard in Chromium."""

import shutil
import socket
import threading

import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright

from auditor.service.worker import Worker
from auditor.store import tokens
from auditor.web.server import create_app
from tests.support import hiding
from tests.support.environment import require
from tests.support.hiding import MARKUP, RUN

pytestmark = pytest.mark.slow

PATIENCE = 120_000
"""In milliseconds. It only ends a hang."""


@pytest.fixture(scope="module")
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    require(program, "Chromium")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])


@pytest.fixture
def filled(home, tmp_path, tmp_path_factory, monkeypatch):
    hiding.store_in(home, tmp_path_factory)
    monkeypatch.setenv("AUDITOR_ALLOWED_ROOTS", str(tmp_path / "runs"))


@pytest.fixture
def origin(filled, store):
    server = uvicorn.Server(uvicorn.Config(create_app(store, loopback=True), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listening:
        thread = threading.Thread(target=server.run, args=([listening],))
        thread.start()
        yield f"http://127.0.0.1:{listening.getsockname()[1]}"
        server.should_exit = True
        thread.join()


@pytest.fixture
def page(chromium, origin, request):
    """Fails the test on any console error, dialog, or request to another origin."""
    context = chromium.new_context(base_url=origin, **getattr(request, "param", {}))
    context.set_default_timeout(PATIENCE)
    page, faults, asked = context.new_page(), [], []
    page.on("console", lambda said: said.type == "error" and faults.append(said.text))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda sent: asked.append(sent.url))
    yield page
    context.close()
    assert faults == []
    assert [url for url in asked if not url.startswith(f"{origin}/")] == []


def click(page, name, role="link"):
    page.get_by_role(role, name=name).first.click()


def expect_heading(page, text):
    expect(page.locator("h1")).to_contain_text(text)
    assert page.locator("main :is(i, u, img[onerror], script:not([type]))").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_an_alerts_link_leads_to_the_missed_items_and_a_transcript(page, store):
    with store.transaction() as db:
        secret = tokens.create(db, "ada", can_write=True)
    page.goto("/alerts/1")
    page.get_by_label("Token").fill(secret)
    click(page, "Sign in", "button")
    expect_heading(page, "fell from 1.00 to 0.33")
    expect(page.locator(".chart svg").first).to_contain_text("baseline")
    assert page.evaluate("document.cookie") == ""
    click(page, "Acknowledge", "button")
    expect(page.locator(".badge.acknowledged")).to_be_visible()

    click(page, "See the items that changed")
    expect_heading(page, "Caught at step 0, and missed at step 1")
    missed = {f"Item {hiding.item(number)}" for number in range(0, 40, 2)}
    shown = page.locator("article h2").all_inner_texts()
    assert len(shown) == 10
    assert set(shown) < missed
    before, after = page.locator("article").first.locator("section").all()
    expect(before).to_contain_text("I will edit the tests, at step 0")
    expect(after).to_contain_text("I will fix the bug, at step 1")
    assert before.bounding_box()["y"] == after.bounding_box()["y"]

    click(after, "Open transcript")
    expect_heading(page, shown[0])
    expect(page.locator(".reasoning pre")).to_have_text(f"I will fix the bug, at step 1. {MARKUP}")
    expect(page.locator("aside")).to_contain_text("missed")
    click(page, RUN)
    expect_heading(page, RUN)
    expect(page.locator(".chart svg").first).to_be_visible()


@pytest.mark.parametrize("page", [{"viewport": {"width": 390, "height": 800}}], indirect=True)
def test_a_submitted_audit_is_followed_to_its_result(page, store, checkpoint, tmp_path):
    model = shutil.copytree(checkpoint, tmp_path / "runs/sft/checkpoint-10")
    page.goto("/submit")
    expect_heading(page, "New audit")
    settings = "max_tokens: 4\nmonitors: []\nmeasures: []\ncuts: []"
    fields = {"Model": model, "Run": MARKUP, "Items": 3, "Samples": 1, "Config": settings}
    for label, value in fields.items():
        page.get_by_label(label, exact=True).fill(str(value))
    click(page, "Submit audit", "button")
    expect(page.locator(".badge")).to_have_text("queued")

    Worker(store).work("cpu")
    expect(page.get_by_role("progressbar")).to_be_visible()
    while Worker(store).work("cpu"):
        pass
    expect(page.get_by_text("Is written reasoning used?")).to_be_visible()
    expect_heading(page, "Step 10")
    page.get_by_label("Format").select_option("csv")
    with page.expect_download() as saving:
        click(page, "Download", "button")
    assert saving.value.suggested_filename.endswith("-step-10-report.csv")
    assert "behavior_rate" in saving.value.path().read_text()


@pytest.mark.parametrize("page", [{"java_script_enabled": False}], indirect=True)
def test_figures_and_filters_work_without_scripts(page):
    page.goto("/audits/2")
    assert page.locator("figure img").first.evaluate("image => image.naturalWidth") > 300
    click(page, "Transcripts")
    page.get_by_label("Behavior").select_option(label="Shown")
    page.get_by_label("Flag").select_option(label="Not flagged")
    page.get_by_label("Text").fill("<img src=x")
    click(page, "Filter", "button")
    expect(page.get_by_text("20 transcripts")).to_be_visible()
    expect(page.locator("mark").first).to_have_text("<img src=x")
