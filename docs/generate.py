"""Rewrites the references of settings and of metrics from their declarations: `make docs`."""

import json
from pathlib import Path

from pydantic_core import to_jsonable_python

from auditor.core.config import AuditConfig, Section, sections
from auditor.measures import Measure
from auditor.measures.pair.listening import CONTROLS
from auditor.measures.registry import MEASURES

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


if __name__ == "__main__":
    PAGE.write_text(page())
    METRICS_PAGE.write_text(metrics_page())
