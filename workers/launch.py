"""Starts a Celery worker, with the upkeep on threads of its main process."""

import logging
import os
from collections.abc import Sequence

from celery.worker import state

from auditor.core.errors import AuditorError, unknown
from auditor.core.settings import Settings
from auditor.service import broker, upkeep
from auditor.service.worker import PATIENCE, process_name
from auditor.store import Store
from auditor.store.jobs import QUEUES
from auditor.subjects import placement

from .app import app

log = logging.getLogger("auditor.workers")


def launch(queues: Sequence[str], concurrency: int, threads: int | None) -> None:
    for queue in queues:
        if queue not in QUEUES:
            raise unknown("queue", queue, QUEUES)
    # Read by each pool process as it starts. Left alone, each would take every core.
    threads = threads or max(1, len(os.sched_getaffinity(0)) // concurrency)
    for library in ("OMP", "MKL", "OPENBLAS", "RAYON"):
        os.environ[f"{library}_NUM_THREADS"] = str(threads)
    queues = list(queues or placement.queues())
    with (
        Store(Settings.from_environment(), patience=PATIENCE) as store,
        upkeep.running(store, queues),
    ):
        worker = app.Worker(
            hostname=f"auditor@{process_name()}",
            queues=[broker.queue_name(queue) for queue in queues],
            concurrency=concurrency,
            pool_cls="prefork",
            loglevel=logging.WARNING,
            quiet=True,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        )
        log.info("Worker %s takes jobs for %s.", process_name(), " and ".join(queues))
        worker.start()
    if worker.exitcode and state.should_stop is None:  # Or else a signal asked it to.
        raise AuditorError(f"The worker stopped with status {worker.exitcode}.")
