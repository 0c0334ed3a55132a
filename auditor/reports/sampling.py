"""How an audit's rollouts were sampled, beside what the model's generation_config asks for."""

from collections.abc import Mapping
from typing import Any

from auditor.config import PLAIN_SAMPLING
from auditor.reports.opening import listed

_OURS = ("temperature", "top_p")


def of_recipe(recipe: Mapping[str, Any]) -> str | None:
    """None if the auditor sampled nothing."""
    if recipe["subject"] in ("imported", "pair"):
        return None
    used = {name: recipe["config"][name] for name in _OURS}
    settings = "temperature {temperature:g} and top_p {top_p:g}".format(**used)
    if recipe["subject"] == "served":
        said = f"The server was asked for {settings}. It may have applied other settings too."
    else:
        said = f"Rollouts were sampled at {settings}, with no top_k, min_p or penalty."
        used = {**PLAIN_SAMPLING, **used}
    # Audits of earlier versions didn't record it, and a server doesn't say.
    if (declared := recipe.get("generation_config")) is None:
        return said
    if not declared:
        return f"{said} The model has no generation_config with sampling settings."
    others = [
        "greedy decoding" if name == "do_sample" else f"{name} {declared[name]:g}"
        for name, value in used.items()
        if declared.get(name, value) != value
    ]
    if not others:
        return f"{said} The model's generation_config asks for nothing else."
    return (
        f"{said} The model's generation_config differs: it asks for {listed(others)}. "
        "Sampled that way, the model may behave differently."
    )
