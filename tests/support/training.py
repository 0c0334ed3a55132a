"""A run with a planted drop. Its checkpoints are pairs of agents, the quickest to audit."""

import json
import shutil
from itertools import count

from auditor.core.config import load_config
from auditor.service import submissions, watcher
from auditor.service.requests import Request
from auditor.service.worker import Worker
from auditor.store import alerts, audits, looks
from tests.support.pairs import KINDS, pair_config, save_pair

RUN = "sft"
FIRST_BAD = 30
DROP = [("drop", FIRST_BAD, 10)]
"""What is firing once steps 10, 20 and 30 have been audited with no fault."""


class Training:
    def __init__(self, store, folder):
        self.store, self.folder, self._widths = store, folder, count(KINDS)
        self.config = pair_config(folder, 90, tests=[], shuffles=2)
        self.config["alerts"] = {"series": [{"metric": "success"}]}
        self.config_file = folder / "audit.json"
        self.config_file.write_text(json.dumps(self.config))
        self.request = Request.of(load_config(self.config))

    def path(self, step, experiment=RUN):
        return self.folder / experiment / f"checkpoint-{step}"

    def save(self, step, is_good=None, experiment=RUN):
        """Every save has weights of its own."""
        shutil.rmtree(path := self.path(step, experiment), ignore_errors=True)
        listens = step < FIRST_BAD if is_good is None else is_good
        save_pair(path, width=next(self._widths), listens=listens)
        (path / "trainer_state.json").write_text(json.dumps({"global_step": step}))
        return path

    def submit(self, path, **options):
        return submissions.submit(self.store, str(path), self.request, RUN, None, **options)

    def queue(self, *steps):
        return [self.submit(self.save(step)).id for step in steps]

    def poll(self, experiment=RUN, **options):
        source = str(self.folder / experiment)
        watch = watcher.start(self.store, source, RUN, self.request, None, **options)
        return watcher.poll(self.store, watch.id)

    def work(self):
        worker = Worker(self.store)
        while worker.work("cpu"):
            pass

    @property
    def audits(self):
        with self.store.transaction() as db:
            return audits.of_run(db, audits.ensure_run(db, RUN))

    @property
    def baseline(self):
        with self.store.transaction() as db:
            return looks.baselines_of(db, audits.ensure_run(db, RUN)).get("animals")

    @property
    def firing(self):
        return firing(self.store)


def firing(store):
    """Each alert's kind and step, and the step at which its reference starts."""
    with store.transaction() as db:
        found = [alert.content for alert in alerts.page(db, state="firing")]
    return sorted((i.kind, i.step, i.look and i.look.baseline_step) for i in found)
