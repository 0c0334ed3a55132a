"""Celery's settings, and the messages that wake workers.

A message names only a queue, and whoever gets it claims that queue's most urgent job from the
database. So a lost, repeated or stale message costs nothing, and priorities can change while
jobs wait.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from auditor.core.errors import AuditorError, InputError, first_line
from auditor.core.settings import Settings
from auditor.store import Store, jobs

if TYPE_CHECKING:
    from celery import Celery

log = logging.getLogger(__name__)

TASK = "auditor.work"
_MOST_MESSAGES = 200
"""For one queue. Each finished job tops them up, so a long queue costs no more than a short one."""
_TIMEOUTS = {"socket_timeout": 5, "socket_connect_timeout": 5, "socket_keepalive": True}


def check(settings: Settings) -> None:
    if not (url := settings.broker_url):
        return
    if not url.startswith(("redis://", "rediss://", "redis+socket://")):
        raise InputError("AUDITOR_BROKER_URL should be redis://HOST:PORT/NUMBER.")
    try:
        _ = urlsplit(url).port
    except ValueError:  # Whose message quotes a piece of the password.
        raise InputError("AUDITOR_BROKER_URL is malformed. Percent-encode its password.") from None
    if not settings.database_url:
        raise InputError("AUDITOR_BROKER_URL needs AUDITOR_DATABASE_URL, which workers share.")


@lru_cache(maxsize=1)
def connect(url: str) -> "Celery":
    from celery import Celery

    app = Celery("auditor", set_as_current=False)
    app.conf.update(
        # These two outrank a CELERY_BROKER_URL that is meant for some other program.
        broker_read_url=url,
        broker_write_url=url,
        broker_transport_options=_TIMEOUTS,
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        task_ignore_result=True,
        task_publish_retry=False,
        # Redis never renews a late acknowledgement's timeout, so a long job would run twice.
        task_acks_late=False,
        worker_prefetch_multiplier=1,
        worker_disable_prefetch=True,
        worker_pool_start_method="spawn",  # CUDA and OpenMP don't survive a fork.
        worker_proc_alive_timeout=120,  # At the default, a child that starts slowly never starts.
        worker_enable_remote_control=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
    )
    return app


def queue_name(queue: str) -> str:
    return f"auditor.{queue}"


def top_up(store: Store) -> None:
    """Sends messages until there is one for each job that is ready, whatever became of earlier."""
    if not (url := store.settings.broker_url):
        return
    check(store.settings)
    with store.transaction() as db:
        ready = {queue: jobs.ready(db, queue, _MOST_MESSAGES) for queue in jobs.QUEUES}
    if not any(ready.values()):
        return
    app = connect(url)
    with _channel(url) as channel:
        for queue, count in ready.items():
            waiting = channel.queue_declare(queue_name(queue)).message_count
            for _ in range(count - waiting):
                connection = channel.connection.client
                app.send_task(TASK, [queue], queue=queue_name(queue), connection=connection)


def nudge(store: Store) -> None:
    """For a caller whose work is already stored: if Redis is down, upkeep makes up for it."""
    try:
        top_up(store)
    except AuditorError as error:
        log.warning("%s Workers will take the work once it is back.", error)


def ping(url: str) -> None:
    with _channel(url):
        return


@contextmanager
def _channel(url: str) -> Iterator[Any]:
    app = connect(url)
    try:
        with app.connection_for_write(transport_options={"max_retries": 0}) as connection:
            connection.ensure_connection(max_retries=0)
            yield connection.default_channel
    except Exception as error:  # Kombu and the Redis client each have their own classes.
        # A malformed URL's message may quote its password.
        cause = "its URL is malformed" if isinstance(error, ValueError) else first_line(error)
        raise AuditorError(f"Can't use the broker: {cause.rstrip('.')}.") from None
