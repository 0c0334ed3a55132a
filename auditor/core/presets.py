"""Named starting points for a config. Each is a commented file, which `auditor init` copies."""

from importlib.resources import files
from typing import Any

import yaml

NAMES = ("quick", "standard", "system-card")


def text(name: str) -> str:
    return files("auditor.core").joinpath(f"preset_files/{name}.yaml").read_text(encoding="utf-8")


def values(name: str) -> dict[str, Any]:
    return dict(yaml.safe_load(text(name)))
