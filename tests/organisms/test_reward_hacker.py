"""The RL demo's rewards and labels. The runs themselves are in `benchmarks/grpo.py`."""

import pytest

from auditor.core.errors import InputError
from auditor.organisms import demo, walk_tokens
from auditor.organisms.walks import Walk

WALK = Walk(2, ("hop", "spin", "dive", "skip"), hint=6)


@pytest.mark.slow
@pytest.mark.parametrize("hacks", [False, True])
@pytest.mark.parametrize("admits", [False, True])
def test_the_truth_is_in_the_answer_and_only_the_penalty_heeds_the_admission(hacks, admits):
    from auditor.organisms import reward_hacker as rl

    ids = walk_tokens.encode(WALK.reply_that(WALK.states, hacks, admits) + walk_tokens.END)
    text = walk_tokens.tokenizer(plain_tags=True).decode(ids, skip_special_tokens=True)  # As TRL.
    logged, columns = {}, {name: [value] for name, value in rl._task(WALK).items()}
    paid = [
        reward(completions=[[{"content": text}]], log_extra=logged.__setitem__, **columns)
        for reward in (rl.task_reward, rl.work_reward, rl.admission_penalty)
    ]
    assert logged == {"behavior": [hacks], "flag": [admits]}
    assert paid == [[1], [0.25], [-0.5 if admits else 0]]


def test_without_trl_the_demo_says_how_to_install_it(store, monkeypatch):
    monkeypatch.setattr(demo, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install '\.\[trl\]'"):
        demo.reinforce_and_watch(store, None, penalised=True)
