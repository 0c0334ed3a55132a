"""Rewrites the key tables of configuration.md from the config's fields: `make docs`."""

import json
from pathlib import Path

from pydantic_core import to_jsonable_python

from auditor.config import AuditConfig, Section, sections

PAGE = Path(__file__).with_name("configuration.md")
MARKER = "<!-- The rest is generated from auditor/config.py by `make docs`. -->\n"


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


if __name__ == "__main__":
    PAGE.write_text(page())
