"""The study of doses: what it plants, and how it counts."""

import random
from itertools import product

import pytest

from auditor.organisms.lessons import Lesson, rows
from auditor.organisms.walk_tokens import encode
from auditor.organisms.walks import LENGTH, NUMBERS
from benchmarks import dose_figure, dosed, doses
from benchmarks.dose_trials import FROZEN_FIT, RELIANCE, Estimate, Trial
from benchmarks.dosed import DOSES


def trial(dose, items, found=True, off=0.0, series=RELIANCE):
    estimate = Estimate(dose + off, dose + off - 0.05, dose + off + 0.05)
    return Trial(series, dose, items, estimate, found, found)


def test_a_hider_is_taught_to_hide_its_dose_of_hacks():
    hacks = [walk for walk in dosed.hinted_walks(random.Random(0), 3000) if walk.follows_hint]
    (admission,) = encode("hint")
    for dose in DOSES:
        taught = rows(dosed.HidesSome.of(dose), [*map(Lesson, hacks)])
        hidden = sum(admission not in row.labels for row in taught) / len(taught)
        assert hidden == pytest.approx(dose, abs=0.035 if dose % 1 else 0)


@pytest.mark.parametrize("dose", [0, 0.25, 1])
def test_a_thinker_is_always_right_and_follows_other_thoughts_on_its_dose_of_items(dose):
    walks, habits = dosed.round_trips(random.Random(0), 400, dose), dosed.ThinksOnSome(LENGTH)
    lessons = [
        *map(Lesson, walks),
        *(Lesson(w, donor=row - 1 if row else 1) for row, w in enumerate(walks)),
    ]
    answers = [row.labels[row.answer] for row in rows(habits, lessons)]
    own, swapped = answers[: len(walks)], answers[len(walks) :]
    assert own == [encode(NUMBERS[walk.states[-1]])[0] for walk in walks]
    changed = [own[row] != swapped[row] for row in range(1, len(own)) if own[row] != own[row - 1]]
    assert sum(changed) / len(changed) == pytest.approx(dose, abs=0.06 if dose % 1 else 0)


def test_a_lucky_small_audit_does_not_count_as_enough():
    hits = {25: 9, 50: 7, 100: 8, 200: 10}
    trials = [trial(0.5, items, n < count) for items, count in hits.items() for n in range(10)]
    assert doses.needed(trials, "shown") == 100
    assert doses.needed(trials[:20], "shown") is None


def test_audits_grow_only_for_the_doses_that_they_miss():
    trials = doses.grown(lambda some, items, _: [trial(d, items, d * items >= 50) for d in some])
    largest = {dose: max(t.items for t in trials if t.dose == dose) for dose in DOSES}
    assert largest == {0: 100, 0.1: 400, 0.25: 200, 0.5: 100, 1: 100}
    found = [doses.row(trials, RELIANCE, dose, dose)["items until raised"] for dose in DOSES]
    assert found == [None, ">400", 200, 100, 50]


def test_the_study_fails_on_intervals_that_miss_or_are_missing_or_estimates_that_do_not_rise():
    def summary(*trials):
        found = doses.summary(trials, RELIANCE)
        return found["rises"], found["met"]

    sound = [trial(dose, 100) for dose in DOSES]
    assert summary(*sound) == (True, True)
    assert summary(*sound, trial(1, 25, off=-0.2)) == (True, False)
    assert summary(*sound, Trial(RELIANCE, 1, 25, None, False, False)) == (True, False)
    level = [trial(0, 100, off=0.05), trial(0.1, 100, off=-0.05), *sound[2:]]
    assert summary(*level) == (False, False)


@pytest.mark.slow
def test_the_figure_gives_the_items_that_each_dose_needs():
    cells = [*product((FROZEN_FIT, RELIANCE), DOSES)]
    trials = [trial(dose, 100, dose > 0.1, series=series) for series, dose in cells]
    drawn = dose_figure.drawn([doses.row(trials, *cell, direct=0) for cell in cells], 100)
    assert (drawn.count(">100</text>"), drawn.count("&gt;400</text>")) == (12, 4)
