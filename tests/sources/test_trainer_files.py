"""A trainer's files that aren't steps of its run are left out, and no others are."""

from pathlib import Path

import pytest

from auditor.sources.names import Name
from auditor.sources.trainer_files import Discard, discards
from tests.support.live_logs import save


def steps_of(paths):
    return {Name.of(path).step: why for path, why in discards(paths).items()}


def batch(step, prompt, completion):
    row = {"step": step, "prompt": prompt, "completion": completion, "advantage": 0.0}
    return save(Path(f"completions/completions_{step:05}.parquet"), [row])


def test_a_batch_that_is_trained_on_again_is_one_step():
    paths = [batch(step, "Q", completion) for step, completion in enumerate("aabbba", start=1)]
    assert steps_of(paths) == dict.fromkeys([2, 4, 5], Discard.REPEATED)


@pytest.mark.parametrize(
    ("prompts", "evaluations"),
    [
        ("abEcdEf", [3, 6]),
        ("aEbEcd", [2, 4, 6]),
        ("abEcdEE", [3, 6, 7]),
        ("abEcd", []),
        ("abXcX", []),
        ("aaaa", []),
        ("ababab", []),
        ("aXbXcdef", []),
        ("abcXdX", []),
    ],
)
def test_evaluations_are_told_by_their_prompts_before_any_state_is_saved(prompts, evaluations):
    paths = [batch(step, prompt, str(step)) for step, prompt in enumerate(prompts, start=1)]
    assert steps_of(paths) == dict.fromkeys(evaluations, Discard.EVALUATED)


@pytest.mark.parametrize(
    ("ages", "rolled_back"),
    [
        ({1: 900, 2: 300, 3: 200, 4: 600, 5: 500}, [4, 5]),
        ({1: 300, 2: 200, 3: 600, 4: 500}, [3, 4]),
        ({1: 900, 2: 100, 3: 700, 4: 600}, []),
        ({1: 900, 2: 100.01, 3: 100, 4: 600, 5: 500}, []),
        ({1: 900, 10: 800, 11: 700, 2: 600, 3: 500}, []),
        ({1: 9, 2: 6, 3: 5, 4: 8, 5: 7}, []),
    ],
    ids=["resumed", "restarted", "one-edited", "two-edited", "copied-by-name", "copied-quickly"],
)
def test_only_a_resumed_run_rolls_back_later_files(ages, rolled_back):
    paths = [save(Path(f"{step}.jsonl"), "", age) for step, age in ages.items()]
    assert steps_of(paths) == dict.fromkeys(rolled_back, Discard.ROLLED_BACK)
