import shutil

import pytest

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("steps", "rotates", "gaps"),
    [
        ([1, 2, 4, 8, 16], True, []),
        ([10, 20, 50, 100], True, []),
        ([10, 20, 30, 60], False, []),
        ([10, 20, 30, 60], True, [40, 50]),
    ],
)
def test_only_steps_that_rotation_can_have_taken_are_gaps(training, ask, steps, rotates, gaps):
    for step in steps:
        if rotates:
            shutil.rmtree(training.folder / "sft", ignore_errors=True)
        training.save(step)
        training.poll()
    assert [audit.step for audit in training.audits] == steps
    assert [gap["step"] for gap in ask("status")["gaps"]] == gaps
