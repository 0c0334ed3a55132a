"""Rewrites the reference pages that restate the code's declarations: `make docs`."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import typer
from fastapi.routing import APIRoute
from pydantic_core import to_jsonable_python

from auditor.cli import app
from auditor.core.config import AuditConfig, Section, sections
from auditor.measures.measure import Measure
from auditor.measures.pair.listening import CONTROLS
from auditor.measures.registry import MEASURES
from auditor.sources.fields import LABELS, TEXTS
from auditor.suites.hints import HINTS
from auditor.suites.task_fields import ALIASES
from auditor.tables import limits
from auditor.web import health, routes

PAGE = Path(__file__).parent / "reference" / "configuration.md"
MARKER = "<!-- The rest is generated from auditor/core/config.py by `make docs`. -->\n"
METRICS_PAGE = PAGE.with_name("metrics.md")
_METRICS = """# Metrics

<!-- Generated from the declarations in auditor/measures by `make docs`. -->

Every metric is a value with its 95% interval, or the reason why there is none. [Methods](methods.md), [Latent reasoning](../guides/latent.md) and [Agent pairs](../guides/pairs.md) say how each is estimated.

- **Worse** is the direction in which an [alert](../guides/alerts.md) rule on it fires. Where it is in brackets, `auditor compare` calls a change neither better nor worse. "No alert" means that no rule can watch it.
- **Bar** is the value that a verdict or a diagnosis holds its interval against.
- **Needs** is what to put in the config. A name in code goes in `measures`.
"""  # noqa: E501
_GENERATED = "<!-- Generated from the code by `make docs`. -->\n"
_NEEDS = {"judge": "a judge", "thoughts": "a latent model", "told": "a told suite"}


def table(title: str, section: type[Section]) -> str:
    lines = [f"\n## {title}\n", "| Key | Default | Meaning |", "|---|---|---|"]
    for key, field in section.model_fields.items():
        if field.description:
            default = to_jsonable_python(None if field.is_required() else field.default)
            if key == "series":
                default = None
            if key == "suites":
                default = [suite["source"] for suite in default]
            shown = "" if default is None else f"`{json.dumps(default)}`"
            lines.append(f"| `{key}` | {shown} | {' '.join(field.description.split())} |")
    return "\n".join(lines) + "\n"


def page() -> str:
    tables = [table("Top level", AuditConfig)]
    tables += [table(f"`{key}`", section) for key, section in sections().items()]
    return PAGE.read_text().partition(MARKER)[0] + MARKER + "".join(tables)


def metric_rows(name: str, measure: Measure) -> list[str]:
    needs = [] if measure.always else [f"`{name}`"]
    needs += [words for need, words in _NEEDS.items() if need in measure.needs]
    rows = []
    for spec in measure.metrics:
        worse = f"({spec.worse})" if spec.is_neutral or spec in CONTROLS else spec.worse
        whose = "" if spec.of == "suite" else f" One for each {spec.of}."
        bar = f"{spec.bar:g}" if spec.bars and spec.bar else ""
        cells = f"`{spec.name}`", spec.label, spec.meaning + whose
        cells += worse if spec.is_watchable else f"{worse}, no alert", bar, ", ".join(needs)
        rows.append(f"| {' | '.join(cells)} |")
    return rows


def metrics_page() -> str:
    lines = [_METRICS]
    for title, of_pairs in (("Models and logs", False), ("Agent pairs", True)):
        lines += [f"## {title}\n", "| Metric | Shown as | Meaning | Worse | Bar | Needs |"]
        lines.append("|---|---|---|---|---|---|")
        for name, measure in MEASURES.items():
            if ("pair" in measure.kinds) == of_pairs:
                lines += metric_rows(name, measure)
        lines.append("")
    return "\n".join(lines)


def grid(head: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = (head, ("---",) * len(head), *rows)
    return "".join(f"| {' | '.join(' '.join(c.split()) for c in line)} |\n" for line in lines)


def code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def command_parts(name: str, command: Any) -> list[str]:
    rows = []
    for param in command.params:
        if not getattr(param, "hidden", False):
            is_argument = param.param_type_name == "argument"
            names = [param.name.upper()] if is_argument else param.opts + param.secondary_opts
            default = "" if param.default is None or param.default is False else str(param.default)
            rows.append((code(names), default and f"`{default}`", param.help or ""))
    parts = [f"## `{name}`\n\n{command.help}\n"]
    if rows:
        parts.append(grid(("Takes", "Default", "Meaning"), rows))
    for word, inner in getattr(command, "commands", {}).items():
        parts += command_parts(f"{name} {word}", inner)
    return parts


def commands_page() -> str:
    parts = command_parts("auditor", typer.main.get_command(app))
    return "\n".join([f"# Commands\n\n{_GENERATED}", *parts])


def http_page() -> str:
    rows = [
        (code(f"{method} {route.path_format}" for method in route.methods), route.description)
        for route in (*routes.router.routes, *health.router.routes)
        if isinstance(route, APIRoute)
    ]
    return f"# HTTP routes\n\n{_GENERATED}\n{grid(('Route', 'Notes'), rows)}"


def names_grid(fields: Mapping[str, Iterable[str]]) -> str:
    rows = ((f"`{ours}`", code(theirs)) for ours, theirs in fields.items())
    return grid(("Our field", "Is read from"), rows)


def files_page() -> str:
    most = {
        "Bytes, unpacked": limits.MAX_FILE_BYTES,
        "Times its own size that a large .gz unpacks to": limits.MAX_PACKING,
        "Rows": limits.MAX_ROWS,
        "Characters in a row": limits.MAX_ROW_CHARACTERS,
        "Columns": limits.MAX_COLUMNS,
        f"Values, where a list or an object counts as {limits.CONTAINER_VALUES}": limits.MAX_VALUES,
        "Levels of nesting": limits.MAX_NESTING,
    }
    tables = {
        "Logs": names_grid(LABELS | TEXTS),
        "Tasks": names_grid(ALIASES),
        "Hints": grid(("Hint", "Text"), ((f"`{k}`", code([v])) for k, v in HINTS.items())),
        "Limits": grid(("In one file", "At most"), ((k, f"{v:,}") for k, v in most.items())),
    }
    parts = (f"## {title}\n\n{rows}" for title, rows in tables.items())
    return "\n".join([f"# Fields and limits of files\n\n{_GENERATED}", *parts])


PAGES = {
    PAGE: page,
    METRICS_PAGE: metrics_page,
    PAGE.with_name("commands.md"): commands_page,
    PAGE.with_name("http.md"): http_page,
    PAGE.with_name("files.md"): files_page,
}

if __name__ == "__main__":
    for path, make in PAGES.items():
        path.write_text(make())
