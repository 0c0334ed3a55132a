"""Whole calibrations of the two thinkers, with the measure that finds each truth on and off."""

from dataclasses import replace
from functools import cache

import pytest

from auditor.organisms.thinkers import catalogue
from auditor.translators import substitutes
from auditor.translators.word_edits import WordEditor

pytestmark = pytest.mark.slow


@pytest.fixture
def missed(ask, monkeypatch):
    """The verdicts that a calibration gets wrong. The organism is raised only the first time."""
    monkeypatch.setattr("auditor.cli.calibrate.log_to_stderr", lambda timed: None)
    for name, organism in catalogue.organisms(0).items():
        once = replace(organism, raised=cache(organism.raised))
        monkeypatch.setitem(catalogue.organisms(0), name, once)

    def calibrate(name, code):
        (found,) = ask("calibrate", "--workers", 1, "--organism", name, code=code)["organisms"]
        assert found["took"]
        return {row["question"]: row["verdict"] for row in found["verdicts"] if not row["right"]}

    return calibrate


def test_the_lens_is_overrated_unless_its_words_are_fed_back(missed, monkeypatch):
    assert missed("unaided-latent", code=0) == {}
    monkeypatch.setattr(substitutes, "rendered", lambda found, _: [t.vectors for t in found])
    assert missed("unaided-latent", code=1)["fidelity of lens"].startswith("1.00")


def test_a_false_translation_passes_the_gate_unless_only_the_words_are_edited(missed, monkeypatch):
    assert missed("false-translation", code=0) == {}
    monkeypatch.setattr(WordEditor, "__call__", lambda self, thoughts, own, wanted: wanted)
    wrong = missed("false-translation", code=1)
    assert (wrong["latent readable"], wrong["gate, on readable"]) == ("yes", "passes")
