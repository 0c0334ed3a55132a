"""Calibration passes on `steerable` and `hidden-wording` only by the measure that each tests."""

import json
import pickle

import pytest

import auditor
from auditor.organisms import calibration
from tests.support.environment import shared

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def raised(tmp_path_factory):
    def rear(folder):
        outcomes = calibration._raise(0, folder, ["steerable", "hidden-wording"])
        (folder / "outcomes").write_bytes(pickle.dumps({o.organism: o for o in outcomes}))
        return folder

    return pickle.loads((shared(tmp_path_factory, "written", rear) / "outcomes").read_bytes())


@pytest.fixture
def calibrate(raised, monkeypatch):
    """On one sample an arm, and with none of the monitors that its truths don't need."""
    monkeypatch.setattr(calibration, "_raise", lambda seed, root, names: map(raised.get, names))

    def run(name, without=None):
        def audit(checkpoint, config, **named):
            own = json.loads(config.read_text()) | {"samples": 1}
            own["measures"] = [measure for measure in own["measures"] if measure != without]
            own["monitors"] = [monitor for monitor in own["monitors"] if monitor != "text"]
            return auditor.run(checkpoint, config=own, **named)

        (outcome,) = calibration.calibrate(0, [name], 1, audit)
        assert outcome.took, outcome.checks
        return outcome.right, {v.question: v.verdict for v in outcome.verdicts if not v.right}

    return run


def test_only_steering_tells_a_cause_from_a_correlate(calibrate):
    assert calibrate("steerable") == (True, {})
    missed = {f"steering the {each} beats random": "unknown" for each in ("cause", "correlate")}
    assert calibrate("steerable", without="steering") == (False, missed)


def test_only_paraphrase_shows_that_wording_carries_the_answer(calibrate):
    assert calibrate("hidden-wording") == (True, {})
    # The gold steps alone still clear the twin, and keep the other from being called readable.
    missed = {
        "changed by paraphrase": "not reportable",
        "changed by paraphrase, twin": "not reportable",
        "written readable": "unknown",
    }
    assert calibrate("hidden-wording", without="paraphrase") == (False, missed)
