"""A run's report, in each format."""

from pydantic_core import to_json

from auditor.errors import NotFound, unknown
from auditor.reports import disputes
from auditor.reports.history import left_behind, load_history
from auditor.reports.result import load_result
from auditor.store import Store, audits
from auditor.store.rollouts import evidence

FORMATS = ("html", "json")


def render(store: Store, run: str, format: str, audit: int | None) -> str:
    """With one audit in full: by default, the newest at the run's last step."""
    if format not in FORMATS:
        raise unknown("format", format, FORMATS)
    with store.transaction() as db:
        scored = audits.scored(db, run)
        left = left_behind(scored)
        known = sorted((found.id for found in scored), key=lambda number: number not in left)
        if audit is not None and audit not in known:
            raise NotFound(str(unknown(f"audit of {run}", str(audit), map(str, known))))
        result = load_result(db, known[-1] if audit is None else audit)
        history = load_history(db, run, store.settings.public_url)
    if format == "json":
        with store.transaction() as db:
            disputed = [
                dispute
                for name in (suite["name"] for suite in result.recipe["suites"])
                for dispute in disputes.find(db, result, name, evidence(db, result.audit, name))
            ]
        everything = result.to_dict() | {"history": history, "disagreements": disputed}
        return to_json(everything, indent=2, ensure_ascii=True).decode()
    from auditor.reports import page  # Altair takes a second to import.

    return page.render(store, result, history)
