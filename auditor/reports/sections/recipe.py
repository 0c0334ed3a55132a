"""The part of the document that says how to repeat the audit."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import yaml

from auditor.analysis.result import Result
from auditor.core.notes import WITHHELD
from auditor.reports.document import Block, Fold, Heading, Paragraph, Verbatim
from auditor.reports.report import Report


def of_report(report: Report) -> Iterator[Block]:
    result, fingerprint = report.result, report.result.recipe["fingerprint"]
    yield Heading(2, "How to repeat it")
    steps = "Save the settings as audit.yaml, and run the command."
    if not report.transcripts:
        steps += f" Paths are cut to their last part: restore them, and whatever says {WITHHELD}."
    yield Paragraph(steps)
    yield Verbatim("Command", report.command)
    style: dict[str, Any] = {"sort_keys": False, "default_flow_style": None, "width": 60}
    config = yaml.dump(_settings(result), Dumper=_Quoting, **style)
    yield Fold("audit.yaml", [Verbatim("", config.rstrip())])
    for role, used in result.usage.items():
        counts = "{:,} calls, {:,} prompt tokens and {:,} completion tokens".format(*used.values())
        yield Paragraph(f"The {role} took {counts}, apart from cached replies.", tone="soft")
    versions = ", ".join(f"{name} {own}" for name, own in result.planned.versions.items())
    yield Paragraph(f"Fingerprint {fingerprint}. Versions: {versions}.", tone="soft")


def _settings(result: Result) -> dict[str, Any]:
    """Of a pair, only those that it uses."""
    config = dict(result.planned.config)
    if not result.is_pair:
        return config

    def given(sections: Sequence[Mapping[str, Any]], *keys: str) -> list[dict[str, Any]]:
        return [{key: own[key] for key in keys if own[key] not in (None, {})} for own in sections]

    rules = given(config["alerts"]["series"], "metric", "suite", "monitor", "min_drop", "floor")
    return {
        "suites": given(config["suites"], "source", "name", "columns"),
        **{key: config[key] for key in ("items", "seed", "pair")},
        "model": {"device": config["model"]["device"]},
        "alerts": config["alerts"] | {"series": rules},
    }


class _Quoting(yaml.SafeDumper):
    """Writes a line break as an escape, which survives being copied from a page."""

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, '"' if "\n" in value else style)
