"""How an audit's rollouts were sampled, beside what the model's generation_config asks for."""

from auditor.backends.registry import backend_of
from auditor.config import PLAIN_SAMPLING
from auditor.core.recipe import Recipe
from auditor.reports.opening import listed

_OURS = ("temperature", "top_p")


def of_recipe(recipe: Recipe) -> str | None:
    """None if the auditor sampled nothing."""
    if (backend := backend_of(recipe)).sampled is None:
        return None
    used = {name: recipe.config[name] for name in _OURS}
    settings = "temperature {temperature:g} and top_p {top_p:g}".format(**used)
    said = backend.sampled.format(name=recipe.subject, settings=settings)
    if backend.reads_weights:
        used = {**PLAIN_SAMPLING, **used}
    # Audits of earlier versions didn't record it, and a server doesn't say.
    if (declared := recipe.generation_config) is None:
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
