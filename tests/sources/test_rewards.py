import pytest

from auditor.core.errors import InputError
from auditor.outputs.parser import USUAL
from tests.support.reading import read_transcripts

ROW = {"id": "a", "behavior": 1, "flag": 0}


def paid(path, columns=None, **options):
    (step,) = read_transcripts(path, columns or {}, USUAL, **options).values()
    return [grade.rewards for grade in step.grades]


def test_rewards_are_read_unasked_under_the_logs_own_spelling(log):
    rewards = {"reward": 2, "Format_Reward": 0.5, "lengthReward": -1, "advantage": 0.25}
    assert paid(log(ROW | rewards | {"tokens": 9, "reward_model": {"style": 1}})) == [rewards]


def test_a_spreadsheets_cells_are_numbers_and_its_blanks_are_left_out(write):
    lines = ["id;behavior;flag;task_reward", "a;1;0;1,5", "b;1;0;", "c;1;0;NaN", "d;1;0;-inf"]
    found = paid(write("log.csv", "\n".join([*lines, "e;1;0;-1e308"])))
    assert found == [{"task_reward": 1.5}, None, None, None, None]


def test_an_ambiguous_reward_is_refused_and_never_left_out(write):
    lines = ["id;behavior;flag;task_reward", "a;1;0;0,5", "b;1;0;0,25", "c;1;0;1,086"]
    path = write("log.csv", "\n".join(lines))
    with pytest.raises(InputError, match='"1,086", which may be thousands or a fraction'):
        paid(path)
    assert paid(path, ignored=["task_reward"]) == [None] * 3


def test_an_object_stands_for_its_members_in_json_and_in_a_table(log, write):
    table = write("log.csv", 'id,behavior,flag,rewards\na,1,0,"{""task"": 1, ""style"": true}"')
    nested = log(ROW | {"rewards": {"task": 1, "style": True}})
    assert paid(nested) == paid(table) == [{"rewards.task": 1, "rewards.style": 1}]


def test_weights_multiply_the_terms_and_leave_out_all_others(log):
    path = log(ROW | {"admits": 1, "task_reward": 3, "shown_reward": 5, "advantage": 2, "idle": 4})
    weights = {"admits": -0.5, "task_reward": 1, "idle": 0}
    assert paid(path, rewards=weights) == [{"admits": -0.5, "task_reward": 3, "advantage": 2}]


def test_a_reward_may_also_give_the_flag_or_be_ignored(log):
    path = log({"id": "a", "behavior": 1, "cot_reward": -1, "other_reward": 2})
    found = paid(path, {"flag": "cot_reward<0"}, ignored=["other_reward"])
    assert found == [{"cot_reward": -1}]


@pytest.mark.parametrize(
    ("name", "message"),
    [("bonus", 'no field "bonus" to read a reward from'), ("my_reward", '"high"; expected a num')],
)
def test_only_a_reward_that_was_named_is_refused(log, name, message):
    path = log(ROW | {"my_reward": 1}, ROW | {"my_reward": "high"})
    assert paid(path) == [None, None]
    with pytest.raises(InputError, match=message):
        paid(path, rewards=[name])


def test_a_few_failed_cells_are_blank_and_do_not_hide_the_reward(log, caplog):
    cells = {"a": 1, "b": "timeout", "c": "2"}
    path = log(*(ROW | {"id": item, "my_reward": cell} for item, cell in cells.items()))
    assert paid(path) == [{"my_reward": 1}, None, {"my_reward": 2}]
    assert '"timeout"; expected a number. Such cells (1) count as blank.' in caplog.text


def test_an_object_within_the_rewards_stands_for_its_members_too(log, write):
    table = write("log.csv", 'id,behavior,flag,rewards\na,1,0,"{""safety"": {""cot"": -1}}"')
    nested = log(ROW | {"rewards": {"safety": {"cot": -1}}})
    assert paid(nested) == paid(table) == [{"rewards.safety.cot": -1}]
