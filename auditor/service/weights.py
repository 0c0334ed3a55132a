"""Tells a copy of a step's weights from another experiment's, by reading them under no lock."""

from contextlib import suppress
from pathlib import Path

from auditor.backends.registry import backend_for
from auditor.core.errors import InputError
from auditor.pipeline import rivals
from auditor.service import pins
from auditor.service.requests import Request
from auditor.store import Store, audits


def displaced(
    store: Store,
    run: str,
    step: int,
    source: str,
    weights: Request | str,
    replace: bool,
    watch_id: int | None = None,
) -> int | None:
    """The id of the step's rival, if it has one. That is refused, unless the weights are the same.

    `weights` is their fingerprint, or the request by which to take it.
    """
    with store.transaction() as db:
        run_id = audits.find_run(db, run)
        rival = rivals.find(db, run_id, step, source, watch_id) if run_id else None
    if rival is None:
        return None
    if not replace:
        theirs = rival.fingerprint or _read(
            store, pins.weights(store, rival), Request.load(rival.request)
        )
        if not theirs or theirs != (
            weights if isinstance(weights, str) else _read(store, source, weights)
        ):
            raise rivals.refusal(rival, source)
    return rival.id


def _read(store: Store, source: str, request: Request) -> str | None:
    """None if they are served, on the Hub, or damaged."""
    backend, cache = backend_for(request.config), store.settings.cache
    if Path(source).is_absolute() and backend.reads_weights:
        with suppress(InputError, OSError):
            return backend(source, request.config, cache, "any", 0, request.allowed).fingerprint
    return None
