"""Which of a run's audits is read, and what a reader of that one alone would miss."""

from collections.abc import Iterator, Sequence

from auditor.analysis.history import left_behind
from auditor.analysis.standing import Standing
from auditor.errors import InputError, NotFound, unknown
from auditor.store.audits import Audit

REPLACED = "Training rewrote or rolled back this step, so these are not the run's current weights."


def choose(scored: Sequence[Audit], audit: int | None = None, step: int | None = None) -> Audit:
    """By its id, or else the newest at a step, which by default is the run's last."""
    left = left_behind(scored)
    known = {found.id: found for found in sorted(scored, key=lambda found: found.id not in left)}
    if audit is not None and audit not in known:
        raise NotFound(str(unknown(f"audit of {scored[0].run}", str(audit), map(str, known))))
    fitting = [found for found in known.values() if step in (None, found.step)]
    if not fitting:
        steps = ", ".join(map(str, sorted({found.step for found in scored})[-30:]))
        run = scored[0].run
        raise InputError(f'Run "{run}" has no scored audit at step {step}. It has steps {steps}.')
    return fitting[-1] if audit is None else known[audit]


def cautions(audit: Audit, steps: Sequence[Standing]) -> Iterator[str]:
    current = next((standing.audits for standing in steps if standing.step == audit.step), ())
    if audit.id not in {found.id for found in current}:
        yield REPLACED
        return
    others = {s: found.id for found in current for s in found.suites if s not in audit.suites}
    if others:
        listed = ", ".join(f"{suite} (audit {number})" for suite, number in others.items())
        yield f"This leaves out suites that other audits of the step have: {listed}."
