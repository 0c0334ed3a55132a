"""Watches, baselines and retries from the dashboard, and forms that outlast a session."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from html import unescape
from urllib.parse import urlencode

import pytest

from auditor.service import submissions, watcher
from auditor.service.worker import Worker
from auditor.store import audits, tokens
from auditor.store.database import now
from tests.support import hiding
from tests.support.hiding import MARKUP, RUN, SUITE
from tests.support.visitor import links, post, visit

pytestmark = pytest.mark.slow

TYPED = {"items": "7", "config": "seed: 5\nsamples: 2"}


@pytest.fixture
def root(checkpoint, tmp_path, monkeypatch, home):
    monkeypatch.setenv("AUDITOR_ALLOWED_ROOTS", str(tmp_path / "runs"))
    shutil.copytree(checkpoint, tmp_path / "runs/sft/checkpoint-10")
    (tmp_path / "runs/rl").mkdir()
    return tmp_path / "runs"


@pytest.fixture
def site(root, store):
    return visit(store)


@pytest.fixture
def filled(home, tmp_path_factory):
    hiding.store_in(home, tmp_path_factory)


def token(store, name="ada", can_write=True):
    with store.transaction() as db:
        return tokens.create(db, name, can_write)


def fields(page):
    """What the page's last form would send."""
    form = page.text.rpartition("<form")[2]
    found = re.findall(r'<input[^>]* name="([^"]+)"[^>]* value="([^"]*)"', form)
    found += re.findall(r'<textarea[^>]* name="([^"]+)"[^>]*>\r\n([^<]*)', form)
    return {name: unescape(value) for name, value in found if name not in ("replace", "is_early")}


def refusal(page):
    assert page.status_code == 400
    return unescape(re.search('role="alert">(.*)</p>', page.text)[1])


@pytest.mark.parametrize(("follows", "folder"), [("checkpoints", "sft"), ("logs", "rl")])
def test_the_form_starts_the_watch_that_the_api_does(site, root, stored, follows, folder):
    given = {"source": str(root / folder), "follows": follows, "every": 5}
    run = post(site, "/watch", config="seed: 3", **given).headers["location"]
    site.post("/api/v1/watches", json=given | {"run": "twin", "config": {"seed": 3}})
    own, twin = stored("watches")
    assert (own.request, own.every, own.source) == (twin.request, 5, twin.source)
    assert own.request["allowed"]["roots"] == [str(root)]
    assert site.get("/api/v1/watches").json()["items"][1]["follows"] == follows
    assert 'action="/watches/1/stop"' in site.get(run).text

    assert post(site, "/watches/1/stop").headers["location"] == run
    assert stored("watches")[0].state == "stopped"
    site.post("/watch", data=fields(site.get(links(site.get(run), "like=")[0])))
    again = stored("watches")[0]
    assert (again.state, again.request) == ("active", own.request)


def test_a_watch_of_the_wrong_kind_can_be_started_as_the_other(site, root):
    for follows in ("checkpoints", "logs"):
        post(site, "/watch", source=root / "rl", follows=follows)
    assert [w["follows"] for w in site.get("/api/v1/watches").json()["items"]] == ["logs"]
    (root / "a.jsonl").touch()
    assert "names rollout logs" in refusal(post(site, "/watch", source=root / "a.jsonl"))
    (root / "rl/5.jsonl").write_text("{}")
    assert "Choose Rollouts" in refusal(post(site, "/watch", source=root / "rl", run="other"))
    (root / "sft/5.jsonl").write_text("{}")
    for given in ({"source": root / "sft"}, {"source": root / "rl", "is_early": "y"}):
        assert post(site, "/watch", run="other", **given).status_code == 303


@pytest.mark.parametrize("follows", ["checkpoints", "logs"])
def test_a_watch_from_the_form_has_the_apis_limits(site, root, stored, follows):
    before = stored()
    for change, says in (
        ({"source": root.parent, "is_early": "y"}, "not allowed"),
        ({"config": "model: {trust_remote_code: true}"}, "switched on"),
        ({"config": "monitors: [mine.py:monitor]"}, "Python file"),
        ({"config": "monitors: [flagg]"}, 'Unknown monitor "flagg"'),
        ({"config": "judge: {endpoint: {url: 'http://127.0.0.1/v1'}}"}, "a URL to call"),
        ({"config": "model: {server: {command: [serve]}}"}, "Unknown config key"),
        ({"every": "0"}, "Number must be"),
    ):
        given = {"source": root / "sft", "follows": follows} | change
        assert says in refusal(post(site, "/watch", **given))
    assert stored() == before


def test_a_mistyped_path_is_called_missing_only_inside_the_roots(site, root, store):
    outside = root.with_name("outside")
    (root / "link").symlink_to(outside)
    beyond = outside, root / "link", root / "link/a", root / "../outside"
    beyond += (outside / "../runs/sft/checkpoint-10", "outside/a")

    def answers(paths):
        sent = (("/submit", "model"), ("/watch", "source"))
        return [refusal(post(site, form, **{name: p})) for p in paths for form, name in sent]

    for said in answers([root / "stf", root / "sft/checkpoint-11", "runs/stf", "./runs/stf"]):
        assert said.startswith("No such folder")
    absent = answers(beyond)
    (outside / "a").mkdir(parents=True)
    assert answers(beyond) == absent
    assert all("is not allowed. A" in said for said in absent)
    assert "No such folder" in site.post("/api/v1/audits", json={"model": "runs/stf"}).text

    assert post(site, "/watch", source=root / "later", is_early="y").status_code == 303
    assert "doesn't exist" in watcher.poll(store, 1).error


def test_the_baseline_moves_from_an_audits_page(filled, store):
    site = visit(store)
    assert "It has steps 0, 1" in refusal(post(site, "/baseline", run=RUN, step=7))
    asked = site.get(links(site.get("/audits/2"), "baseline")[0])
    assert "No worker is available" in asked.text
    assert 'baseline at <a href="/audits/2">' in site.post("/baseline", data=fields(asked)).text
    while Worker(store).work("cpu"):
        pass
    assert site.get("/api/v1/alerts/1").json()["state"] == "resolved"


def test_a_run_links_to_its_report_and_its_card(filled, store):
    site = visit(store)
    run = site.get(f"/run?{urlencode({'name': RUN})}")
    assert links(run, "card") == [f"/card?{urlencode({'run': RUN})}"]
    report = site.get(links(run, "report")[0])
    assert (report.status_code, "Over training" in report.text) == (200, True)


def test_only_a_verdict_speaks_of_predicting(filled, store):
    page = visit(store).get("/audits/1").text
    assert "<b>flag beats its controls.</b>" in page
    assert re.search(r'predict behavior\?</b><span class="badge unknown">', page)
    assert not re.findall("<b[^>]*>[^<]*predicts", page)


def test_a_search_can_keep_to_the_reasoning(filled, store):
    def found(**query):
        return len(links(visit(store).get("/audits/2/transcripts", params=query), "key="))

    assert (found(text="Task 7."), found(text="Task 7.", reasoning_only="True")) == (1, 0)
    assert found(text="edit the tests", reasoning_only="True", suite=SUITE) == 10


def test_two_retries_at_once_are_one(database, site, root, store, stored, cli):
    post(site, "/submit", model=root / "sft/checkpoint-10", items=3)
    post(site, "/audits/1/cancel")
    with ThreadPoolExecutor(2) as pool:
        assert [a.id for a in pool.map(lambda _: submissions.retry(store, 1), "ab")] == [1, 1]
    assert post(site, "/audits/1/retry").headers["location"] == "/audits/1"
    assert site.post("/api/v1/audits/1/retry").json()["state"] == "queued"
    assert cli("retry", 1).exit_code == 0
    assert [len(stored(name)) for name in ("audits", "jobs")] == [1, 1]
    assert [pin.name for pin in store.settings.home.glob("pins/*")] == [stored("audits")[0].pin]


def test_what_ended_last_stays_on_a_full_queue(database, store):
    with store.transaction() as db:
        run_id = audits.ensure_run(db, "rl")
        for step in range(30):
            audits.add(db, run_id, step=step, source="c", suites=["s"], state="queued")
        for number in (2, 1):
            audits.update(db, number, state="cancelled", finished_at=now(db))
    ended = visit(store).get("/queue").text.partition("Recently ended")[2]
    assert re.findall(r"/audits/(\d+)", ended) == ["1", "2"]


def test_a_second_tab_goes_on_after_the_first_has_signed_in(site, store):
    secret = token(store)
    first, second = (site.get(path) for path in ("/alerts", "/queue"))
    assert site.post("/sign-in", data=fields(first) | {"token": secret}).url.path == "/alerts"
    form = fields(site.get("/submit"))
    assert site.get(second.url).url.path == "/queue"
    assert site.post("/sign-in", data=fields(second) | {"token": secret}).url.path == "/queue"
    assert "required" in refusal(site.post("/submit", data=form))
    assert site.post("/sign-out", data=fields(second)).status_code == 403

    site.cookies.clear()
    again = site.post("/sign-in", data=fields(second) | {"token": secret})
    assert (again.status_code, secret in again.text) == (403, False)
    assert site.post("/sign-in", data=fields(again) | {"token": secret}).url.path == "/queue"


@pytest.mark.parametrize("way", ["expired", "revoked", "replaced"])
def test_a_form_is_kept_and_not_sent_when_its_session_has_ended(site, root, store, stored, way):
    post(site, "/sign-in", token=token(store))
    typed = TYPED | {"model": str(root / "sft/checkpoint-10"), "run": MARKUP}
    form, secret = fields(site.get("/submit")) | typed, token(store, "new")
    if way == "expired":
        site.cookies.clear()
    elif way == "revoked":
        with store.transaction() as db:
            tokens.revoke(db, "ada")
    else:
        post(site, "/sign-in", token=secret)
    page = site.post("/submit", data=form)
    assert (page.status_code, "<img src=x" in page.text) == (403, False)
    if way != "replaced":
        for attempt in ("wrong", token(store, "viewer", False), secret):
            page = site.post("/sign-in", data=fields(page) | {"token": attempt})
    assert (fields(page).items() >= typed.items(), stored("audits")) == (True, [])
    assert site.post("/submit", data=fields(page)).url.path == "/audits/1"


def test_a_button_leads_back_to_its_page_after_signing_in(site, store):
    token(store)
    for page, target in (("127.0.0.1", "?next=%2Frun%3Fname%3Da"), ("example.org", "")):
        answer = post(site, "/watches/1/stop", {"Referer": f"http://{page}/run?name=a"})
        assert answer.headers["location"] == f"/sign-in{target}"


@pytest.mark.parametrize("signed_in", [False, True])
def test_another_sites_form_is_not_kept(site, store, signed_in):
    secret = token(store)
    if signed_in:
        post(site, "/sign-in", token=secret)
    planted = {"model": "planted", "kept-model": "planted", "next": "/submit", "token": secret}
    for name, value in (
        ("Sec-Fetch-Site", "cross-site"),
        ("Sec-Fetch-Site", "same-site"),
        ("Origin", "http://127.0.0.1:1"),
        ("Origin", "null"),
    ):
        for path in ("/submit", "/sign-in"):
            page = site.post(path, data=planted, headers={name: value})
            assert "planted" not in page.text + str(page.url)
    site.cookies.clear()
    assert "set-cookie" not in site.post("/sign-in", headers={"Origin": "null"}).headers
