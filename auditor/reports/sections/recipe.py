"""The part of the document that says how to repeat the audit."""

from collections.abc import Iterator
from typing import Any

import yaml

from auditor.backends.registry import backend_of
from auditor.core.notes import WITHHELD
from auditor.reports.document import Block, Fold, Heading, Paragraph, Verbatim
from auditor.reports.report import Report
from auditor.reports.sections import tables


def of_report(report: Report) -> Iterator[Block]:
    result, fingerprint = report.result, report.result.recipe["fingerprint"]
    yield Heading(2, "How to repeat it")
    steps = "Save the settings as audit.yaml, and run the command."
    if not report.transcripts:
        steps += f" Paths are cut to their last part: restore them, and whatever says {WITHHELD}."
    yield Paragraph(steps)
    yield Verbatim("Command", report.command)
    settings = backend_of(result.planned).settings(result.planned)
    config = yaml.dump(
        settings, Dumper=_Quoting, sort_keys=False, default_flow_style=None, width=60
    )
    yield Fold("audit.yaml", [Verbatim("", config.rstrip())])
    yield from tables.usage(result, ", apart from cached replies")
    versions = ", ".join(f"{name} {own}" for name, own in result.planned.versions.items())
    yield Paragraph(f"Fingerprint {fingerprint}. Versions: {versions}.", tone="soft")


class _Quoting(yaml.SafeDumper):
    """Writes a line break as an escape, which survives being copied from a page."""

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, '"' if "\n" in value else style)
