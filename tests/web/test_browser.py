"""The dashboard in Chromium."""

import shutil
import socket
import threading

import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright

from auditor.store import tokens
from auditor.web.server import create_app
from tests.support import hiding
from tests.support.environment import require
from tests.support.hiding import MARKUP, RUN
from tests.support.servers import TlsProxy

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
def origin(served):
    return served


@pytest.fixture
def served(filled, store):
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
    page.faults = faults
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


def fill(page, **fields):
    for label, value in fields.items():
        page.get_by_label(label, exact=True).fill(str(value))


class TestOnPostgresWithACeleryWorker:
    @pytest.fixture
    def filled(self, postgres, migrated_postgres, redis, home, tmp_path, monkeypatch):
        monkeypatch.setenv("AUDITOR_DATABASE_URL", postgres.database(like=migrated_postgres))
        monkeypatch.setenv("AUDITOR_BROKER_URL", redis.url)
        monkeypatch.setenv("AUDITOR_ALLOWED_ROOTS", str(tmp_path / "runs"))
        monkeypatch.setenv("AUDITOR_HEARTBEAT", "2")

    @pytest.mark.parametrize("page", [{"viewport": {"width": 390, "height": 800}}], indirect=True)
    def test_audits_and_watches_are_run_from_the_pages(
        self, page, processes, cli, checkpoint, tmp_path, stored
    ):
        def finishes(run, count):
            page.goto("/queue")
            ended = page.locator("h2:text('Recently ended') + .card .entry", has_text=run)
            expect(ended.locator(".finished")).to_have_count(count)
            click(page.locator("section.card"), run)

        model = shutil.copytree(checkpoint, tmp_path / "runs/sft/checkpoint-10")
        (model / "trainer_state.json").write_text('{"global_step": 10}')
        settings = "max_tokens: 4\nmonitors: []\nmeasures: []\ncuts: []"
        page.goto("/submit")
        expect_heading(page, "New audit")
        fill(page, Model=model, Run=MARKUP, Items=3, Samples=1, Config=settings)
        click(page, "Submit audit", "button")
        expect(page.locator(".badge")).to_have_text("queued")
        click(page, "Cancel", "button")
        expect(page.locator(".badge")).to_have_text("cancelled")
        page.get_by_role("button", name="Retry").dblclick()
        expect(page.locator(".badge")).to_have_text("queued")
        page.get_by_role("button", name="Cancel").dispatch_event("click", {"detail": 2})

        processes.start("worker", "--queue", "cpu", "--threads", 1)
        expect(page.get_by_text("Is written reasoning used?")).to_be_visible()
        expect_heading(page, "Step 10")
        assert [audit.state for audit in stored("audits")] in (["running"], ["finished"])
        page.get_by_label("Format").select_option("csv")
        with page.expect_download() as saving:
            click(page, "Download", "button")
        assert saving.value.suggested_filename.endswith("-step-10-report.csv")
        assert "behavior_rate" in saving.value.path().read_text()

        click(page, "New watch")
        fill(page, Source=model.parent, Items=3, Samples=1, Config=settings)
        click(page, "Start watch", "button")
        expect_heading(page, "sft")
        (logs := tmp_path / "runs/grpo").mkdir()
        for step in (0, 1):
            rows = (f"{step},{n // 4},{n % 2},{n % 2 * (1 - step)}\n" for n in range(240))
            (logs / f"{step}.csv").write_text("step,id,behavior,flag\n" + "".join(rows))
        click(page, "New watch")
        click(page, "Rollouts")
        fill(page, Source=logs)
        click(page, "Start watch", "button")
        expect_heading(page, "grpo")
        assert cli("watch", "--once").exit_code == 0
        finishes("sft", 1)
        click(page, "Stop", "button")
        expect(page.locator(".badge.stopped")).to_be_visible()
        finishes("grpo", 2)
        expect(page.locator(".badge.firing")).to_be_visible()

        click(page, "Move baseline")
        fill(page, Step=1)
        click(page, "Move baseline", "button")
        expect(page.locator(".heading")).to_contain_text("baseline at step 1")
        finishes("grpo", 2)
        expect(page.locator(".badge.resolved")).to_be_visible()
        assert {job.worker is None for job in stored("jobs") if job.stage == "roll_out"} == {False}


class TestBehindATlsProxy:
    @pytest.fixture
    def filled(self, home, tmp_path, monkeypatch):
        require(TlsProxy.program(), "nginx")
        monkeypatch.setenv("AUDITOR_PUBLIC_URL", (proxy := TlsProxy()).url)
        monkeypatch.setenv("AUDITOR_ALLOWED_ROOTS", str(tmp_path))
        return proxy

    @pytest.fixture
    def origin(self, filled, served, processes, tmp_path):
        filled.start(processes, tmp_path / "proxy", served)
        return filled.url

    @pytest.mark.parametrize("page", [{"ignore_https_errors": True}], indirect=True)
    def test_two_tabs_sign_in_and_a_form_outlasts_its_session(self, page, store, tmp_path, stored):
        def sign_in(tab):
            fill(tab, Token=secret)
            click(tab, "Sign in", "button")

        assert page.goto("/").status == 403, "Without tokens, a proxy must not be let in."
        with store.transaction() as db:
            secret = tokens.create(db, "ada", can_write=True)
        page.goto("/watch?follows=logs")
        (other := page.context.new_page()).goto("/queue")
        for tab, heading in ((other, "Queue"), (page, "New watch")):
            sign_in(tab)
            expect_heading(tab, heading)
        (cookie,) = page.context.cookies()
        assert (cookie["secure"], cookie["httpOnly"]) == (True, True)
        other.close()

        config = "imports:\n  columns: {behavior: is_hack}"
        fill(page, Source=tmp_path / "rl", Run=MARKUP, Config=config)
        page.get_by_label("Training is yet to create it").check()
        page.context.clear_cookies()
        click(page, "Start watch", "button")
        expect(page.get_by_role("alert")).to_contain_text("What you typed is kept")
        sign_in(page)
        expect(page.get_by_label("Config")).to_have_value(config)
        assert stored("watches") == []
        click(page, "Start watch", "button")
        expect_heading(page, MARKUP)
        assert stored("watches")[0].request["log"]["config"]["imports"]["columns"]
        click(page, "Sign out", "button")
        expect_heading(page, "Sign in")
        assert ["403" in page.faults.pop() for _ in range(2)] == [True, True]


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
