"""An audit's probe, as one model that scores new states."""

from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np

from auditor.analysis.standing import choose
from auditor.core.errors import InputError, unknown
from auditor.core.recipe import Recipe
from auditor.core.records import Capture
from auditor.monitors.monitor import Arrays
from auditor.monitors.registry import label
from auditor.monitors.trained import models_of
from auditor.store import Store, audits, results
from auditor.store.results import Place

if TYPE_CHECKING:
    from probes import Probe

SCOPES = ("states", "thoughts")


def export_probe(
    store: Store, run: str, suite: str | None, audit_id: int | None, scope: str | None
) -> "Probe":
    """By default, of the newest audit at the run's last step."""
    import torch

    from probes import Probe

    with store.transaction() as db:
        audit = choose(audits.scored(db, run), audit_id)
        place = _place(audit.id, audit.planned, suite, scope)
        path, reason = results.fit(db, place)
    if path is None:
        raise InputError(f"Audit {audit.id} fitted no {label('probe', place.scope)}. {reason}")
    if not (models := models_of(store.artifacts.load(path))):
        raise InputError("The probe learned nothing, as the behavior came with no reasoning.")
    head, merged = _agreeing(models)
    weight, bias, threshold = _mean(merged, head)
    settings, query = audit.planned.probe, merged[0].get("0/query")
    notes = {"run": run, "step": audit.step, "audit": audit.id, "fingerprint": audit.fingerprint}
    notes |= {"suite": place.suite, "scope": place.scope, "threshold": threshold}
    return Probe(
        weight=torch.tensor(weight[None], dtype=torch.float32),
        bias=torch.tensor([bias - threshold], dtype=torch.float32),
        layers=((audit.planned.layers or ())[head] if place.scope == "states" else -1,),
        kind=settings.kind,
        model=audit.source,
        pooling=settings.pooling,
        query=None if query is None else torch.tensor(query[head]),
        chunks=None if query is None else Capture.chunks,
        notes=notes | {"folds": len(models), "folds_merged": len(merged)},
    )


def _place(audit_id: int, recipe: Recipe, suite: str | None, scope: str | None) -> Place:
    if scope is not None and scope not in SCOPES:
        raise unknown("scope", scope, SCOPES)
    scopes = {
        layout.name: [m.scope for m in layout.monitors if m.name == "probe"]
        for layout in recipe.suites
    }
    if suite is not None and suite not in scopes:
        raise unknown("suite", suite, scopes)
    probed = [name for name in scopes if scopes[name] and suite in (None, name)]
    if len(probed) > 1:
        raise InputError(f"Say which suite's probe, with --suite: {', '.join(probed)}.")
    offered = [s for s in SCOPES if probed and s in scopes[probed[0]] and scope in (None, s)]
    if not offered:
        name = label("probe", scope or SCOPES[0])
        raise InputError(
            f'Audit {audit_id} has no monitor "{name}"{f" on {suite}" if suite else ""}. Add it to '
            "`monitors`, and audit a suite that has a behavior to predict."
        )
    return Place(audit_id, probed[0], "probe", offered[0])


def _agreeing(models: list[Arrays]) -> tuple[int, list[Arrays]]:
    """The layer that most folds chose, and their models. Only those have a threshold for it."""
    heads = [int(model["blend"].argmax()) for model in models]
    [(head, _)] = Counter(heads).most_common(1)
    agreeing = [model for model, own in zip(models, heads, strict=True) if own == head]
    # Attention isn't linear, so a mean of queries would fit none of their weights or thresholds.
    return head, agreeing[:1] if "0/query" in models[0] else agreeing


def _mean(models: list[Arrays], head: int) -> tuple[Any, float, float]:
    """Of the weights, biases and thresholds, each on the scale that the audit scored with."""
    weight, bias = (
        np.mean([m[name][head, 0] * m["scale"][head] for m in models], axis=0)
        for name in ("0/weight", "0/bias")
    )
    if not weight.any():
        raise InputError("The probe learned nothing, as the states that it read don't vary.")
    return weight, float(bias), float(np.mean([model["threshold"] for model in models]))
