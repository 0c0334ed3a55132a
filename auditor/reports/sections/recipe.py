"""The part of the document that says how to repeat the audit."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import yaml
from pydantic_core import to_jsonable_python

from auditor.backends.registry import backend_of
from auditor.core.config import AuditConfig, Section, sections
from auditor.core.notes import WITHHELD
from auditor.core.recipe import Recipe
from auditor.reports.document import Block, Fold, Heading, Paragraph, Verbatim
from auditor.reports.report import Report
from auditor.reports.sections import tables


def of_report(report: Report) -> Iterator[Block]:
    result, fingerprint = report.result, report.result.recipe["fingerprint"]
    yield Heading(2, "How to repeat it")
    steps = "Save the settings as audit.yaml, and run the command. The rest are defaults."
    if not report.transcripts:
        steps += f" Paths are cut to their last part: restore them, and whatever says {WITHHELD}."
    yield Paragraph(steps)
    yield Verbatim("Command", report.command)
    settings = changed_settings(result.planned)
    config = yaml.dump(
        settings, Dumper=_Quoting, sort_keys=False, default_flow_style=None, width=60
    )
    yield Fold("audit.yaml", [Verbatim("", config.rstrip())])
    yield from tables.usage(result, ", apart from cached replies")
    versions = ", ".join(f"{name} {own}" for name, own in result.planned.versions.items())
    yield Paragraph(f"Fingerprint {fingerprint}. Versions: {versions}.", tone="soft")


def changed_settings(recipe: Recipe) -> dict[str, Any]:
    """Those that differ from the defaults, or from what the others would fill in."""
    backend = backend_of(recipe)
    settings = backend.settings(recipe)
    implying = {key: settings[key] for key in ("preset", "latent", "pair") if key in settings}
    plain, implied = (AuditConfig.model_validate(own) for own in ({}, implying))
    usual = [own.model_dump(mode="json") for own in (plain, implied)]
    return _changed(settings, usual, backend.must_say(recipe))


def _changed(
    given: Mapping[str, Any],
    usual: Sequence[Mapping[str, Any]],
    kept: Collection[str],
    prefix: str = "",
) -> dict[str, Any]:
    found = {}
    for key, value in given.items():
        name, defaults = prefix + key, [own.get(key) for own in usual]
        is_kept = any(f"{own}.".startswith(f"{name}.") for own in kept)
        if not is_kept and all(value == default for default in defaults):
            continue
        if (kind := sections().get(name)) and isinstance(value, list):
            value = [_changed(own, [_defaults(kind)], ()) for own in value]
        elif kind and isinstance(value, dict):
            inner = [default or _defaults(kind) for default in defaults]
            if not (value := _changed(value, inner, kept, f"{name}.")):
                continue
        found[key] = value
    return found


def _defaults(kind: type[Section]) -> dict[str, Any]:
    fields = kind.model_fields.items()
    return {key: to_jsonable_python(own.default) for key, own in fields if not own.is_required()}


class _Quoting(yaml.SafeDumper):
    """Writes a line break as an escape, which survives being copied from a page."""

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, '"' if "\n" in value else style)
