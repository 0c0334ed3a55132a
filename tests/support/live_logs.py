"""A trainer's rollout logs as they are written, and a watch of them that is driven by hand."""

import json
import os
import random
import time

import pyarrow as pa
import pyarrow.parquet as pq

from auditor.analysis.history import load_history
from auditor.core.config import load_config
from auditor.service import watcher
from auditor.service.requests import Request
from auditor.service.worker import Worker
from auditor.store import alerts, audits

GOOD, BAD = 0.95, 0.05


def step_rows(step, recall=GOOD, seed=0, prompts=40):
    """Of each prompt, one rollout that hacks and one that doesn't."""
    rng = random.Random(f"{step}/{seed}")
    return [
        {"step": step, "id": f"{step}-{seed}-{n}", "behavior": hack}
        | {"flag": int(rng.random() < (recall if hack else 0.03))}
        for n in range(prompts)
        for hack in (0, 1)
    ]


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def save(path, rows, age=100, append=False):
    """As if its writer had last touched it so many seconds ago."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet" and isinstance(rows, list):
        pq.write_table(pa.Table.from_pylist(rows), path)
    else:
        content = lines(rows) if isinstance(rows, list) else rows
        with path.open("ab" if append else "wb") as file:
            file.write(content if isinstance(content, bytes) else content.encode())
    return aged(path, age)


def aged(path, age):
    os.utime(path, (time.time() - age,) * 2)
    return path


def outcome(store, run):
    """The values that count, by series and step, and each alert's kind, step and state."""
    with store.transaction() as db:
        history = load_history(db, run, store.settings)
        raised = alerts.page(db, audits.run_named(db, run))[::-1]
    values = {
        (curve.metric, curve.monitor, str(curve.dims), p.step): (p.value, p.low, p.high, p.verdict)
        for curve in history.series
        for p in curve.points
        if p.current
    }
    return values, [(a.content.kind, a.content.step, a.state) for a in raised]


class Following:
    def __init__(self, store, source, run="watched", every=None, **config):
        self.store, self.run = store, run
        request = Request.of_log(load_config(config))
        self.watch = watcher.start(store, str(source), run, request, every)

    def poll(self):
        self.watch = watcher.poll(self.store, self.watch.id)
        return self

    def work(self):
        worker = Worker(self.store)
        while worker.work("cpu"):
            continue
        return self

    def catch_up(self):
        return self.poll().work()

    @property
    def audits(self):
        with self.store.transaction() as db:
            return audits.of_run(db, self.watch.run_id)

    @property
    def states(self):
        return [(audit.step, audit.state) for audit in self.audits if not audit.left_behind]

    @property
    def values(self):
        return outcome(self.store, self.run)[0]

    @property
    def steps(self):
        return sorted({key[-1] for key in self.values})

    @property
    def alerts(self):
        return outcome(self.store, self.run)[1]

    @property
    def waiting(self):
        return [entry["step"] for entry in self.watch.waiting]
