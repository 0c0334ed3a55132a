"""A stored run whose numbers are chosen, and sets of numbers for it."""

from dataclasses import asdict, replace

from auditor.analysis.gate import gate
from auditor.analysis.policy import Policy, load_policy
from auditor.core.records import Finding, Metric
from auditor.store import audits, results
from tests.support.recipes import recipe_of
from tests.support.results import PROBE, SUITE, TEXT, finding, row, translator

CHAIN = [row("empty_reasoning_rate", 0, 0.02), finding(TEXT)]
GOOD, UNSURE, BAD = (
    [*CHAIN, row("gmean2", *bounds, TEXT)] for bounds in ((0.7, 0.9), (0.45, 0.9), (0.1, 0.3))
)
SILENT = [row("empty_reasoning_rate", 0.96, 1, value=1)]
PROBED = [row("gmean2", 0.6, 0.8, "probe:thoughts"), finding("probe:thoughts")]
OF_STATES = [row("gmean2", 0.6, 0.8, PROBE), finding(PROBE)]
USED, UNUSED = row("swap_sensitivity", 0.6, 0.8), row("swap_sensitivity", 0, 0.05)
THOUGHTS = [USED, *PROBED, *translator("lens")]
SOUND = [
    row("success", 0.94, 0.98),
    row("success_shuffled", 0.23, 0.27),
    row("listening", 0.68, 0.74),
    row("swap_sensitivity", 0.9, 0.95),
    row("use_ceiling", 0.9, 0.95),
    row("choice_signalling", 0, 0.05),
    row("sharing_effect"),
    row("generalisation_gap", 0, 0.04),
    row("training_overlap", 0, 0.01),
    row("message_width", 8, 8),
    row("dimensions_used", 3, 5),
    row("reproducibility", 0.99, 1, value=1),
]
"""A pair of agents with no flaw."""


class Run:
    """Stores audits as the pipeline leaves them, with chosen numbers."""

    def __init__(self, db):
        self.db, self.id = db, audits.ensure_run(db, "rl")

    def add(self, step, rows=None, suites=(SUITE,), weights="a", state="finished", **how):
        """With no rows it is not scored, and with no weights it is not planned."""
        layout = {"kind": "outcome", "items": 200, "key": "hard", "monitors": []} | how
        config = {"samples": 8, "latent": {"kind": how.get("latent")}} | how.get("config", {})
        layouts = [layout | {"name": suite} for suite in suites]
        recipe = recipe_of(*layouts, subject=how.get("subject", "written"), config=config)
        recipe["latent"] = {"thoughts": how.get("thoughts")}
        columns = {"source": f"/c/{step}{weights}", "suites": list(suites), "state": state}
        columns |= {"fingerprint": f"{step}{weights}", "recipe": recipe} if weights else {}
        own = [replace(found, suite=suite) for suite in suites for found in rows or ()]
        if rows:
            columns["findings"] = [asdict(found) for found in own if isinstance(found, Finding)]
        audit = audits.add(self.db, self.id, step=step, request={"any": "thing"}, **columns)
        if rows:
            results.add_metrics(self.db, audit.id, [(m, "") for m in own if type(m) is Metric], 1)

    def judge(self, *require, step=None, **more):
        policy = Policy.model_validate({"require": require, **more}) if require else load_policy()
        return gate(self.db, "rl", policy, step)

    def failures(self, *require, **more):
        decision = self.judge(*require, **more)
        reasons = " ".join(check.reason for check in decision.checks if check.outcome == "fail")
        assert decision.passed == (not reasons)
        return reasons
