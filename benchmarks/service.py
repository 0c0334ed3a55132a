"""How the service scales with workers and with its queue, on real PostgreSQL, Redis and Celery."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from auditor.core.config import load_config
from auditor.core.settings import Settings
from auditor.service import broker, submissions
from auditor.service.requests import Request
from auditor.store import Store, audits
from tests.support import tiny
from tests.support.servers import Postgres, Processes, Redis

_MODEL = {"hidden_size": 384, "intermediate_size": 1024, "num_hidden_layers": 6}
_AUDIT = {"items": 64, "samples": 8, "max_tokens": 48, "text": {"encoder": None}}
_WARM_UP = _AUDIT | {"items": 16, "max_tokens": 8}
# As little work as an audit can be, so that the queue's own cost is most of what is measured.
_LEAST = {"items": 3, "samples": 1, "max_tokens": 2, "monitors": [], "cuts": []}
_LEAST["alerts"] = {"series": [{"metric": "accuracy"}], "min_items": 3}


@contextmanager
def service(workers: int) -> Iterator[Store]:
    with TemporaryDirectory() as home, Postgres() as postgres, Redis() as redis:
        settings = Settings(Path(home), postgres.database(), redis.url)
        env = {k: v for k, v in os.environ.items() if not k.startswith("AUDITOR_")}
        env |= {"AUDITOR_HOME": home, "AUDITOR_BROKER_URL": redis.url}
        env |= {"AUDITOR_DATABASE_URL": str(settings.database_url)}
        with Store(settings) as store, Processes(home) as processes:
            for _ in range(workers):
                processes.start("worker", "--queue", "cpu", "--threads", 1, env=env)
            yield store


def drain(store: Store, model: Path, config: dict, run: str, count: int = 1) -> np.ndarray:
    """Queues audits, and gives the seconds from then until each had finished, in order."""
    request = Request.of(load_config(config))
    ids = [submissions.submit(store, str(model), request, run, step).id for step in range(count)]
    queued = time.time()
    broker.top_up(store)
    while True:
        time.sleep(1)
        with store.transaction() as db:
            if audits.get(db, ids[-1]).state in audits.OPEN:
                continue
            found = audits.of_run(db, audits.run_named(db, run))
        if not any(audit.state in audits.OPEN for audit in found):
            assert {audit.state for audit in found} == {"finished"}, [a.error for a in found]
            return np.sort([audit.finished_at.timestamp() for audit in found]) - queued


def scaling(folder: Path) -> dict[str, object]:
    model, seconds = tiny.random_checkpoint(folder / "model", **_MODEL), {}
    for workers in (1, 2):
        with service(workers) as store:
            drain(store, model, _WARM_UP, "warm-up", count=2)
            seconds[workers] = drain(store, model, _AUDIT, "timed")[-1]
    ratio = seconds[1] / seconds[2]
    work = f"one audit: one worker ({seconds[1]:.0f} s) over two ({seconds[2]:.0f} s)"
    return {"work": work, "ratio": ratio, "target": 1.7, "met": bool(ratio >= 1.7)}


def queueing(folder: Path) -> list[dict[str, object]]:
    model = tiny.random_checkpoint(folder / "tiny")
    with service(workers=1) as store:
        drain(store, model, _LEAST, "warm-up", count=5)
        short, long = (np.diff(drain(store, model, _LEAST, str(n), n)) for n in (100, 1000))
    rows = []
    for name, part in (("all", long), ("first 100", long[:100]), ("last 100", long[-100:])):
        ratio = part.mean() / short.mean()
        work = f"an audit's time in a queue of 1,000 ({name}) over 100 ({short.mean():.2f} s)"
        rows.append({"work": work, "ratio": ratio, "target": 1.1, "met": bool(ratio <= 1.1)})
    return rows


def run() -> list[dict[str, object]]:
    with TemporaryDirectory() as folder:
        return [scaling(Path(folder)), *queueing(Path(folder))]
