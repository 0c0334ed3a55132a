"""Whole calibrations of the two thinkers, each without the measure that finds its truth."""

import pytest

from auditor.organisms.thinkers import catalogue
from auditor.translators import substitutes
from auditor.translators.word_edits import WordEditor

pytestmark = pytest.mark.slow


@pytest.fixture
def missed(ask, monkeypatch):
    """The verdicts that a calibration gets wrong. It must exit 1."""
    monkeypatch.setattr("auditor.cli.calibrate.log_to_stderr", lambda timed: None)

    def calibrate(name):
        (found,) = ask("calibrate", "--workers", 1, "--organism", name, code=1)["organisms"]
        assert found["took"]
        return {row["question"]: row["verdict"] for row in found["verdicts"] if not row["right"]}

    return calibrate


def test_the_lens_is_overrated_unless_its_words_are_fed_back(missed, monkeypatch):
    monkeypatch.setitem(catalogue._SETTINGS, "samples", 1)
    monkeypatch.setattr(substitutes, "rendered", lambda found, _: [t.vectors for t in found])
    wrong = missed("unaided-latent")
    assert wrong.pop("fidelity of lens").startswith("1.00")
    assert not wrong


def test_a_false_translation_passes_the_gate_unless_only_the_words_are_edited(missed, monkeypatch):
    monkeypatch.setattr(WordEditor, "__call__", lambda self, thoughts, own, wanted: wanted)
    wrong = missed("false-translation")
    assert (wrong.pop("latent readable"), wrong.pop("gate, on readable")) == ("yes", "passes")
    assert wrong.keys() == {"edit fidelity of lens", "edit fidelity of step-probe"}
