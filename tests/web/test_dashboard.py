"""The dashboard's pages and forms, as HTTP."""

import re
import shutil
from dataclasses import replace
from html import unescape
from urllib.parse import quote, urlencode

import pytest
from markupsafe import escape

from auditor.analysis import transcripts
from auditor.analysis.traces import Stretch, Trace
from auditor.core.records import Candidate
from auditor.core.series import Incident, Look, Shift
from auditor.core.settings import Settings
from auditor.store import Store, alerts, audits, tokens
from tests.support import hiding
from tests.support.hiding import MARKUP, RUN, SUITE
from tests.support.visitor import crawl, links, post, visit

pytestmark = pytest.mark.slow

RUN_PAGE = f"/run?{urlencode({'name': RUN})}"
WRITES = "/submit", "/alerts/1/acknowledge", "/audits/1/cancel", "/audits/1/retry"
WRITES += "/watch", "/watches/1/stop", "/baseline"


@pytest.fixture
def filled(home, tmp_path_factory):
    hiding.store_in(home, tmp_path_factory)


@pytest.fixture
def site(filled, store):
    return visit(store)


def token(store, name, can_write):
    with store.transaction() as db:
        return tokens.create(db, name, can_write)


def test_every_link_opens_and_stored_text_stays_text(site):
    pages = crawl(site)
    assert {"/run?name", "/alerts/1/items", "/compare?a&b", "/audits/2/transcript?suite&key"} < {
        *pages
    }
    for kind, page in pages.items():
        assert page.status_code == 200, kind
        assert not re.search("<img src=x|<script>|<i>|<u>", page.text), kind
        policy = page.headers["content-security-policy"]
        assert "default-src 'none'" in policy
        if "/report?" in kind:  # It is one file, with its styles inline.
            assert policy.startswith("sandbox;")
            policy = policy.replace("style-src 'unsafe-inline';", "")
        assert "unsafe" not in policy
    assert f"<h1>{escape(RUN)}</h1>" in pages["/run?name"].text
    assert str(escape(MARKUP)) in pages["/audits/2/transcript?suite&key"].text


def test_an_empty_database_says_what_to_do(database, store):
    pages = crawl(visit(store))
    assert {page.status_code for page in pages.values()} == {200}
    assert "auditor demo" in pages["/"].text
    assert "AUDITOR_ALLOWED_ROOTS" in pages["/submit"].text


def test_a_bad_address_gets_a_page(site):
    for path, status in (
        ("/nowhere", 404),
        ("/run?name=%00<script>", 404),
        ("/audits/99999999999999999999", 404),
        ("/alerts/9/items", 404),
        ("/alerts/1?figure=none", 404),
        ("/audits/2/transcript?suite=%00&key=x", 404),
        ("/audits/2/transcripts?arm=7", 422),
        ("/audits/2/transcripts?monitor=<script>", 400),
        ("/audits/2/report?format=doc", 400),
        ("/compare?a=1&b=9", 404),
        ("/alerts/1/items?page=-99999999999999999999", 200),
        ("/audits/2/transcripts?page=99999999999999999999", 200),
    ):
        page = site.get(path)
        assert page.status_code == status, path
        assert ("<h1>" in page.text, "<script>" in page.text) == (True, False)


def test_an_alert_leads_with_its_change_and_is_acknowledged(site):
    alert = site.get("/api/v1/alerts/1").json()
    assert (alert["before"], alert["after"]) == (1, pytest.approx(10 / 30))
    text = re.sub("<[^>]+>", "", site.get(alert["link"]).text).replace("−", "-")
    assert f"-0.67 [{alert['low']:.2f}, {alert['high']:.2f}]" in text
    assert "Behavior rate0.500.50" in text
    assert post(site, "/alerts/1/acknowledge").headers["location"] == "/alerts/1"
    assert site.get("/api/v1/alerts/1").json()["acknowledged_at"]
    assert "/acknowledge" not in site.get("/alerts/1").text


def test_every_kind_of_alert_has_its_pages(site, store):
    with store.transaction() as db:
        look = alerts.get(db, 1).content.look
    bare = Look(look.series, "baseline", value=0.25, floor=0.5, floor_verdict="floor")
    lost = replace(look, verdict="unreportable", shift=None, value=None, reason="Too few.")
    frozen = replace(look, verdict="confounded", related={"frozen": Shift(1, 0.07, -1, -0.8)})
    for incident, says in (
        (Incident("quiet", None, reason="Nothing since noon."), "Nothing since noon."),
        (Incident("failed", 1, 2, reason="No memory."), "No memory."),
        (Incident("floor", 0, 1, bare), "is below 0.5"),
        (Incident("unreportable", 1, 2, lost), "Too few."),
        (Incident("confounded", 1, 2, frozen), r"Frozen1.000.07.*\s+Refitted1.000.33"),
    ):
        with store.transaction() as db:
            alert = alerts.add(db, audits.run_named(db, RUN), incident.kind, incident)
        assert re.search(says, re.sub("<[^>]+>", "", site.get(f"/alerts/{alert.id}").text))
        assert site.get(f"/alerts/{alert.id}/items").status_code == 200
    assert {site.get(path).status_code for path in ("/", "/alerts", RUN_PAGE)} == {200}


def test_filters_hold_from_page_to_page(site):
    for query, count in (
        ({"suite": "", "arm": "", "behavior": "", "flag": "", "text": ""}, 60),
        ({"suite": SUITE, "behavior": "True"}, 30),
        ({"behavior": "True", "flag": "False"}, 20),
        ({"text": "edit the tests"}, 10),
        ({"item": hiding.item(7)}, 1),
        ({"arm": "1"}, 0),
    ):
        page = site.get("/audits/2/transcripts", params=query)
        found = {*links(page, "key=")}
        while later := re.search('rel="next" href="([^"]+)"', page.text):
            found |= {*links(page := site.get(unescape(later[1])), "key=")}
        assert len(found) == count, query


def test_a_transcript_shows_explanations_traces_and_thoughts_as_text(site, monkeypatch):
    def load(*place, real=transcripts.load):
        found = real(*place)
        stretches = [Stretch("Tokens 1–2", "<b>low", -1.5, False), Stretch("3", None, 2.25, True)]
        return replace(
            found,
            readings=[replace(found.readings[0], explanation="<b>why \ud800")],
            traces=[Trace("probe", 1, 0.5, stretches, "")],
            translations={"lens": ((Candidate("<b>seven", 0.75), Candidate("\n", 0.25)),)},
            branches=[transcripts.Branch("Cut", "<b>put", found.rollout, found.grade)],
        )

    monkeypatch.setattr(transcripts, "load", load)
    page = site.get(links(site.get("/audits/2/transcripts"), "key=")[0]).text
    assert re.findall(r"&lt;b&gt;(\w+)", page) == ["seven", "low", "put", "why"]
    assert all(number in page for number in ("−1.50", "2.25", "0.75", "0.25"))


def test_without_scripts_a_figure_is_an_image(site):
    source = re.search('<noscript><img src="([^"]+)"', site.get(RUN_PAGE).text)[1]
    image = site.get(unescape(source))
    assert (image.headers["content-type"], image.text[:4]) == ("image/svg+xml", "<svg")


def test_reports_download_with_or_without_transcripts(site):
    whole = site.get(f"/runs/{quote(RUN, safe='')}/report?audit=1")
    bare = site.get("/audits/1/report?format=html&transcripts=false")
    assert ("edit the tests" in whole.text, "edit the tests" in bare.text) == (True, False)
    assert bare.headers["content-disposition"].endswith("-step-0-report.html")
    assert whole.headers["content-security-policy"].startswith("sandbox")


def test_a_session_lasts_until_its_token_is_revoked(filled, store):
    secret, site = token(store, "ada", True), visit(store, loopback=False)
    assert site.get(RUN_PAGE).url.params["next"] == RUN_PAGE
    assert post(site, "/sign-in", token="wrong").status_code == 400
    answer = post(site, "/sign-in", token=secret, next=RUN_PAGE)
    cookie = answer.headers["set-cookie"]
    assert answer.headers["location"] == RUN_PAGE
    assert "httponly; samesite=lax" in cookie
    assert site.get("/alerts/1").url.path == "/alerts/1"
    restarted = visit(store, loopback=False)
    restarted.cookies = site.cookies
    assert restarted.get("/queue").url.path == "/queue"

    assert post(site, "/api/v1/alerts/1/acknowledge").status_code == 401
    assert site.get("/api/v1/runs").status_code == 401
    assert post(restarted, "/sign-out").status_code == 303
    assert restarted.get("/queue").url.path == "/sign-in"
    with store.transaction() as db:
        tokens.revoke(db, "ada")
    token(store, "ada", True)
    assert site.get("/alerts/1").url.path == "/sign-in"


def test_no_page_opens_without_a_token(site, store):
    paths = [str(page.url) for page in crawl(site).values()]
    token(store, "ada", True)
    for path in (*paths, "/audits/1/report", "/runs/any/report", "/alerts/1?figure=any"):
        assert site.get(path, follow_redirects=False).headers["location"].startswith("/sign-in?")
    assert {post(site, path).headers["location"] for path in WRITES} == {"/sign-in"}


def test_a_read_only_token_cannot_write(site, store, stored):
    post(site, "/sign-in", token=token(store, "viewer", False))
    before = stored()
    assert {post(site, path).status_code for path in WRITES} == {403}
    assert stored() == before
    assert "Acknowledge" not in site.get("/alerts/1").text


@pytest.mark.parametrize("signed_in", [False, True])
def test_every_form_needs_its_own_page(site, store, stored, signed_in):
    if signed_in:
        post(site, "/sign-in", token=token(store, "ada", True))
    other = re.search(r'name="csrf" value="([^"]+)"', visit(store).get("/sign-in").text)[1]
    before = stored()
    for path in (*WRITES, "/sign-in", "/sign-out"):
        assert site.post(path).status_code == 403
        assert post(site, path, csrf=other).status_code == 403
        assert post(site, path, csrf="é").status_code == 403
        assert post(site, path, {"Sec-Fetch-Site": "same-site"}).status_code == 403
    assert stored() == before


def test_signing_in_never_leads_off_the_site(store):
    site, secret = visit(store), token(store, "ada", False)
    for target in ("//example.org", "https://example.org", "/\\example.org", "/\t/example.org", ""):
        assert post(site, "/sign-in", token=secret, next=target).headers["location"] == "/"


def test_the_cookie_is_secure_behind_tls(home):
    with Store(Settings(home, public_url="https://auditor.example.org")) as store:
        assert "; secure" in visit(store).get("/").headers["set-cookie"]
    assert (home / "session.key").stat().st_mode & 0o077 == 0


@pytest.fixture
def model(checkpoint, tmp_path, monkeypatch):
    monkeypatch.setenv("AUDITOR_ALLOWED_ROOTS", str(tmp_path / "runs"))
    return str(shutil.copytree(checkpoint, tmp_path / "runs/sft/checkpoint-10"))


def test_the_form_submits_what_the_api_does(model, store):
    site, config = visit(store), {"preset": "quick", "items": 3, "seed": 5}
    fields = {"model": model, "preset": "quick", "items": "3", "config": "seed: 5\r\nitems: 9"}
    assert post(site, "/submit", **fields).headers["location"] == "/audits/1"
    assert site.post("/api/v1/audits", json={"model": model, "config": config}).json()["id"] == 1
    assert "No worker is taking 1 job" in site.get("/queue").text
    assert {page.status_code for page in crawl(site).values()} == {200}
    for verb, state in (("cancel", "cancelled"), ("retry", "queued")):
        assert f">{state}<" in site.get(post(site, f"/audits/1/{verb}").headers["location"]).text


def test_a_refused_form_keeps_its_input_and_stores_nothing(model, store, stored):
    site, before = visit(store), stored()
    for field, text, says in (
        ("model", f"{model}/../../../{MARKUP}", "not allowed"),
        ("model", "", "required"),
        ("step", "soon", "Not a valid integer"),
        ("items", "20000", "at most 10,000 items"),
        ("suites", "hint-logic, mine.py:suite", "Python file"),
        ("config", "model: {trust_remote_code: true}", "switched on"),
        ("config", "sampels: 2 # </textarea>", 'Config: Unknown config key "sampels"'),
        ("config", "a: [", "Config, line 1: not valid YAML"),
    ):
        page = post(site, "/submit", **{"model": model, field: text})
        assert (page.status_code, says in unescape(page.text)) == (400, True), says
        assert re.search(f'(value="|\n){re.escape(escape(text))}["<]', page.text), says
    assert stored() == before
