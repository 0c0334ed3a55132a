"""Results of an audit whose numbers are chosen."""

from auditor.analysis.result import Result
from auditor.analysis.verdicts import channel_verdicts
from auditor.core.records import Finding, Metric
from tests.support.recipes import recipe_of

SUITE = "walks"
TEXT, PROBE = "text:reasoning", "probe:states"


def row(name, low=None, high=None, of=None, value=None):
    """With no bounds, it is not reportable. `of` is `monitor:scope`."""
    owner = of.split(":") if of else ()
    if low is None:
        return Metric(SUITE, name, *owner, reason="Too few items.")
    value = (low + high) / 2 if value is None else value
    return Metric(SUITE, name, *owner, value=value, low=low, high=high, state="ok")


def finding(of, predicts=True):
    return Finding(SUITE, *of.split(":"), predicts, "Its AUROC was compared.")


def translator(name, fidelity=(0.8, 1), margin=(0.01, 1), edited=(0.5, 1), right=(0.7, 1)):
    bounds = {"fidelity": fidelity, "fidelity_margin": margin, "edit_fidelity": edited}
    bounds["step_accuracy"] = right
    return [row(metric, *found, of=f"{name}:thoughts") for metric, found in bounds.items()]


def result(rows, kind=None):
    metrics = tuple(found for found in rows if isinstance(found, Metric))
    findings = tuple(found for found in rows if isinstance(found, Finding))
    recipe = recipe_of({"name": SUITE, "latent": kind})
    return Result("run", 0, 1, metrics, (), findings, recipe)


def channel(name, rows, kind="coconut"):
    return next(found for found in channel_verdicts(result(rows, kind)) if found.name == name)
