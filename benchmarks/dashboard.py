"""Each page and report, on a run of 200 checkpoints and a million rollouts, and on one of three."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from fastapi.testclient import TestClient

from auditor.analysis.search import Filter, search
from auditor.core.settings import Settings
from auditor.reports.formats import FORMATS, render
from auditor.store import Store, alerts
from auditor.web.server import create_app
from benchmarks.large_run import BASELINE, DROPPED, RUN, SUITE, seed

PAGE_SECONDS, REPORT_SECONDS = 0.3, 10


def pages(store: Store) -> dict[str, str]:
    with store.transaction() as db:
        alert = alerts.page(db, state="firing")[0].id
        key = search(db, DROPPED, Filter(behavior=True)).entries[0].rollout.key
    audit = f"/audits/{DROPPED}"
    return {
        "runs": "/",
        "run": f"/run?name={RUN}",
        "audit": audit,
        "alerts": "/alerts",
        "alert": f"/alerts/{alert}",
        "changed items": f"/alerts/{alert}/items",
        "comparison": f"/compare?a={BASELINE}&b={DROPPED}",
        "transcripts": f"{audit}/transcripts?page=100",
        "transcripts by flag": f"{audit}/transcripts?arm=1&behavior=true&flag=false",
        "transcripts by text": f"{audit}/transcripts?text=NAÏVE+sum+so",
        "transcript": f"{audit}/transcript?suite={SUITE}&key={key}",
        "queue": "/queue",
        "submit": "/submit",
    }


def timings(home: Path) -> dict[str, float]:
    """The median of 5 requests after a first, and the slower of 2 reports."""
    with Store(Settings(home)) as store:
        client = TestClient(create_app(store, loopback=True), base_url="http://localhost")
        found = {
            name: median(_timed(lambda url=url: client.get(url).raise_for_status(), 6)[1:])
            for name, url in pages(store).items()
        }
        reports = {name: max(_timed(partial(render, store, RUN, name), 2)) for name in FORMATS}
    return found | {f"report, {name}": seconds for name, seconds in reports.items()}


def run(keep: Path | None = None) -> list[dict[str, object]]:
    with TemporaryDirectory() as spare:
        seed(folder := (keep or Path(spare)).resolve())
        small, large = timings(folder / "small"), timings(folder / "large")
    rows: list[dict[str, object]] = []
    for work, seconds in large.items():
        target = REPORT_SECONDS if work.startswith("report") else PAGE_SECONDS
        row = {"work": work, "seconds": seconds, "over 3 checkpoints": seconds / small[work]}
        rows.append(row | {"target": target, "met": seconds < target})
    return rows


def _timed(work: Callable[[], object], times: int) -> list[float]:
    found = []
    for _ in range(times):
        began = time.perf_counter()
        work()
        found.append(time.perf_counter() - began)
    return found
