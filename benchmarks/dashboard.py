"""Each page and report on a run of 200 checkpoints and a million rollouts, beside one of three.

Then each page on a run of 5,000 logged steps on two suites, beside one of 500.
"""

import gc
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple
from urllib.parse import urlsplit

from fastapi.testclient import TestClient

from auditor.analysis.search import Filter, search
from auditor.core.collector import collect_rarely
from auditor.core.settings import Settings
from auditor.reports.formats import FORMATS, render
from auditor.store import Store, alerts
from auditor.web import dashboard
from auditor.web.server import create_app
from benchmarks import large_run, logged_run
from benchmarks.large_run import RUN

PAGE_SECONDS, REPORT_SECONDS = 0.2, 10
LOGGED_STEPS = 500, 5000
_FILES = ("/vega.js", "/report", "/runs/{run:path}/report", "/audits/{audit}/report")
"""The routes that are no pages. Reports are timed in each format."""


class Timing(NamedTuple):
    seconds: float
    cpu: float
    first: float = 0
    """The CPU time of a new server's first request for it."""


def pages(store: Store) -> dict[str, str]:
    with store.transaction() as db:
        alert = next(a for a in alerts.page(db, state="firing") if a.content.last_good)
        good, bad = alert.content.last_good.audit, alert.content.audit
        entry = search(db, bad, Filter(behavior=True)).entries[0]
    audit = f"/audits/{bad}"
    found = {
        "runs": "/",
        "run": f"/run?name={RUN}",
        "audit": audit,
        "alerts": "/alerts",
        "alert": f"/alerts/{alert.id}",
        "changed items": f"/alerts/{alert.id}/items",
        "comparison": f"/compare?a={good}&b={bad}",
        "transcripts": f"{audit}/transcripts?page=100",
        "transcripts by flag": f"{audit}/transcripts?arm=1&behavior=true&flag=false",
        "transcripts by text": f"{audit}/transcripts?text=NAÏVE+sum+so",
        "transcripts by reasoning": f"{audit}/transcripts?text=sum+so&reasoning_only=true",
        "transcript": f"{audit}/transcript?suite={entry.suite}&key={entry.rollout.key}",
        "queue": "/queue",
        "submit": "/submit",
        "card": "/card",
        "watch": "/watch",
        "baseline": f"/baseline?run={RUN}",
        "sign in": "/sign-in",
    }
    if missed := _not_among([urlsplit(url).path for url in found.values()]):
        raise SystemExit(f"These pages are not timed: {', '.join(missed)}.")
    return found


def _not_among(paths: list[str]) -> list[str]:
    routes = (route for part in dashboard.PARTS for route in part.router.routes)
    shown = (route for route in routes if "GET" in route.methods and route.path not in _FILES)
    return [route.path for route in shown if not any(map(route.path_regex.match, paths))]


def timings(home: Path, with_reports: bool) -> dict[str, Timing]:
    """The median of 5 requests after a first, and the slower of 2 reports."""
    found = {}
    with Store(Settings(home)) as store:
        client = TestClient(create_app(store, loopback=True), base_url="http://localhost")
        collect_rarely()  # Both as `auditor serve` does.
        gc.freeze()
        for name, url in pages(store).items():
            first, *rest = _timed(lambda url=url: client.get(url).raise_for_status(), 6)
            medians = median(own.seconds for own in rest), median(own.cpu for own in rest)
            found[name] = Timing(*medians, first.cpu)
        reports = {name: partial(render, store, RUN, name) for name in FORMATS}
        reports["card"] = lambda: client.get(f"/card?run={RUN}&action=preview").raise_for_status()
        for name, work in reports.items() if with_reports else ():
            both = list(_timed(work, 2))
            found[f"report, {name}"] = max(both)._replace(first=both[0].cpu)
    return found


def run(keep: Path | None = None) -> list[dict[str, object]]:
    with TemporaryDirectory() as spare:
        large_run.seed(folder := (keep or Path(spare)).resolve())
        logs = [folder / f"logged-{steps}" for steps in LOGGED_STEPS]
        for home, steps in zip(logs, LOGGED_STEPS, strict=True):
            logged_run.seed(home, steps)
        small, large = (timings(folder / name, True) for name in ("small", "large"))
        short, long = (timings(home, False) for home in logs)
    return [
        *_rows("a million rollouts", large, "CPU over 3 checkpoints", small),
        *_rows("5,000 logged steps", long, "CPU over 500 steps", short),
    ]


def _rows(
    size: str, large: dict[str, Timing], ratio: str, small: dict[str, Timing]
) -> Iterator[dict[str, object]]:
    for work, own in large.items():
        target = REPORT_SECONDS if work.startswith("report") else PAGE_SECONDS
        row = {size: work, "seconds": own.seconds, "CPU": own.cpu, "first CPU": own.first}
        yield row | {
            ratio: own.cpu / small[work].cpu,
            "target": target,
            "met": own.seconds < target,
        }


def _timed(work: Callable[[], object], times: int) -> Iterator[Timing]:
    for _ in range(times):
        began, used = time.perf_counter(), time.process_time()
        work()
        yield Timing(time.perf_counter() - began, time.process_time() - used)
