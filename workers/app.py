"""The Celery app. Each pool process imports it afresh, and opens its own store."""

import logging
import os
from functools import cache

from auditor.core.collector import collect_rarely
from auditor.core.errors import InputError
from auditor.core.settings import Settings
from auditor.core.stderr_log import log_to_stderr
from auditor.service import broker
from auditor.service.worker import PATIENCE, Worker
from auditor.store import Store

_settings = Settings.from_environment()
broker.check(_settings)
if not _settings.broker_url:
    raise InputError(
        "A worker needs AUDITOR_BROKER_URL and AUDITOR_DATABASE_URL. Without a broker, "
        "`auditor watch` does the audits itself."
    )
logging.getLogger("auditor").propagate = False  # Celery gives the root logger a handler too.
app = broker.connect(_settings.broker_url)


@cache
def _worker() -> tuple[Store, Worker]:
    collect_rarely()
    log_to_stderr(timed=True)
    store = Store(_settings, patience=PATIENCE)
    return store, Worker(store, announcer=os.getppid())


def work(queue: str) -> None:
    store, worker = _worker()
    if worker.work(queue):
        broker.nudge(store)


app.task(name=broker.TASK)(work)
