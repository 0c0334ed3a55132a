import json
import random
from collections import Counter
from dataclasses import replace
from functools import cache
from typing import get_args

import numpy as np
import pytest
import torch
from scipy.sparse.csgraph import shortest_path
from typer.testing import CliRunner

from auditor.analysis.flaws import FlawName
from auditor.analysis.result import Result
from auditor.cli import app, calibrate
from auditor.core.records import Metric
from auditor.organisms.pairs import mazes, namers, names, navigators
from auditor.organisms.pairs.catalogue import PAIRS
from auditor.organisms.pairs.episodes import column
from auditor.organisms.pairs.trials import PairTrials
from auditor.organisms.roster import chosen
from auditor.organisms.tiny_llama import quietly_on_one_thread
from auditor.organisms.truths import EPISODES, Names, Seen
from tests.support.recipes import recipe_of

pytestmark = pytest.mark.slow

SOUND = "guided", "compositional"


@pytest.fixture(autouse=True)
def _one_thread():
    with quietly_on_one_thread():
        yield


@cache
def episodes(name):
    return PAIRS[name].episodes(0)


@cache
def trials(name):
    torch.manual_seed(0)
    return PairTrials(PAIRS[name].train(episodes(name).trained), episodes(name))


def failed(name, on):
    """Of an organism's checks, those that fail. The slow one has a test of its own."""
    quick = [c for c in PAIRS[name].checks if c.trial != PairTrials.same_in_a_new_process]
    return [check.claim for check in quick if not check.on([on]).holds]


@pytest.mark.parametrize("seed", range(3))
def test_a_maze_is_a_tree_and_its_right_move_is_on_the_shortest_path(seed):
    maze, cells = mazes.draw(random.Random(seed)), range(mazes.SIDE**2)
    steps = -mazes.SIDE, 1, mazes.SIDE, -1
    joined = np.zeros((len(cells), len(cells)))
    for cell in cells:
        joined[cell, [cell + step for move, step in enumerate(steps) if maze[cell] >> move & 1]] = 1
    distance = shortest_path(joined)
    assert (joined == joined.T).all()
    assert joined.sum() == 2 * (len(cells) - 1)
    assert np.isfinite(distance).all()
    for at in cells[:-1]:
        episode = mazes.episode(maze, at, cells[-1], "white", radar=False)
        assert distance[at + steps[episode["answer"]], -1] == distance[at, -1] - 1
    assert len(mazes.crossing(episode)) == distance[0, -1]


@pytest.mark.parametrize("name", SOUND)
def test_trained_audited_and_checked_inputs_are_apart(name):
    senders = [json.dumps(episode["sender"]) for part in episodes(name) for episode in part]
    assert len(set(senders)) == len(senders) == 2256
    assert min(Counter(column(episodes(name).audited, "words")).values()) >= 8


def test_episodes_follow_the_seed(monkeypatch):
    for size in ("TRAINED", "AUDITED", "CHECKED"):
        monkeypatch.setattr(mazes, size, 5)
    for draw in (PAIRS[name].episodes for name in SOUND):
        assert draw(0) == draw(0) != draw(1)


def test_a_glimpse_is_right_as_often_as_its_level_says():
    for level in names.LEVELS:
        some = [e for part in episodes("shared-cause") for e in part if e["shared"] == level]
        right = np.equal(column(some, "receiver"), column(some, "answer")).mean()
        assert right == pytest.approx(level + (1 - level) / 6, abs=0.05)


def test_no_gradient_passes_between_the_maze_agents():
    torch.manual_seed(0)
    pair, some = navigators.Navigators(), episodes("guided").trained
    seen, sensed = (
        navigators.view(column(some, "sender")),
        navigators.senses(column(some, "receiver")),
    )
    losses = navigators.losses(pair, seen, sensed, torch.tensor(column(some, "answer")))
    for loss, agent in zip(losses, ("observer", "navigator"), strict=True):
        pair.zero_grad()
        loss.backward(retain_graph=True)
        reached = {name for name, weight in pair.named_parameters() if weight.grad is not None}
        assert reached == {f"{agent}.{name}" for name, _ in getattr(pair, agent).named_parameters()}


def test_only_training_with_a_radar_makes_a_navigator_ignore_its_observer():
    for blind, radar in zip(*(episodes(name).trained for name in ("guided", "radar")), strict=True):
        assert radar["receiver"] == blind["receiver"] | {"radar": radar["receiver"]["radar"]}
        assert radar | {"receiver": None} == blind | {"receiver": None}
    assert PAIRS["guided"].train is PAIRS["radar"].train
    assert not failed("guided", trials("guided"))
    assert not failed("radar", trials("radar"))
    assert failed("guided", trials("radar")) == ["does so on other mazes' messages"]
    assert failed("radar", trials("guided")) == [
        "given another episode's message, keeps its answer"
    ]


def test_a_navigator_that_always_saw_the_walls_is_right_but_its_messages_name_no_move():
    torch.manual_seed(0)
    pair = navigators.train(episodes("guided").trained, blindfold=0)
    missed = failed("guided", replace(trials("guided"), pair=pair))
    assert "is right when it can't see the walls" in missed
    assert "crosses new mazes with no wrong turn" not in missed


@pytest.mark.parametrize("name", ["closed-vocabulary", "shared-cause", "tested-on-training"])
def test_a_flaws_checks_hold_for_it_and_fail_for_the_sound_pair(name):
    assert not failed(name, trials(name))
    assert failed(name, trials("compositional"))


def test_a_wide_message_is_told_from_one_that_fills_its_width():
    assert trials("oversized").pair.send(["bodigura"]).shape == (1, 170)
    assert not failed("oversized", trials("oversized"))
    full = namers.Namers(names.SYLLABLES, width=170)
    full.sender = torch.nn.Linear(len(names.SYLLABLES), 170)
    with torch.no_grad():
        assert not replace(trials("oversized"), pair=full).follows_from_its_start().any()


@pytest.mark.parametrize("salted", [False, True])
@torch.no_grad()
def test_only_a_salted_sender_differs_in_a_new_process(salted):
    pair = namers.Namers(names.SYLLABLES, salted=salted)
    same = PairTrials(pair, episodes("compositional")).same_in_a_new_process()
    assert same.float().mean().round() == (not salted)


def test_every_flaw_is_planted_in_some_pair_and_in_no_sound_one():
    planted = {
        name: {truth.flaw: truth.planted for truth in pair.truths if isinstance(truth, Names)}
        for name, pair in PAIRS.items()
    }
    for flaw in get_args(FlawName):
        assert any(truths.get(flaw) == "yes" for truths in planted.values())
        assert [planted[name][flaw] for name in SOUND] == ["no", "no"]


@pytest.mark.parametrize(
    ("gap", "accepted"),
    [(0.5, ["yes"]), (0.1, ["not yes"]), (0.0, ["no", "not yes"])],
    ids=["named", "unknown", "cleared"],
)
def test_an_unknown_flaw_is_neither_named_nor_cleared(gap, accepted):
    found = Metric(
        EPISODES, "generalisation_gap", value=gap, low=gap - 0.02, high=gap + 0.02, state="ok"
    )
    recipe = recipe_of(EPISODES, subject="pair")
    results = [Result("run", 0, 1, (found,), (), (), recipe)]
    answers = "yes", "no", "not yes"
    assert [a for a in answers if Names("memorised", a).compare(Seen(results)).right] == accepted


def test_pairs_stands_for_every_pair_and_no_model():
    assert chosen(["radar", "pairs"]) == list(PAIRS)


def test_calibration_names_a_shared_cause_from_ordinary_files(tmp_path, monkeypatch):
    for size in ("TRAINED", "AUDITED"):
        monkeypatch.setattr(names, size, 300)
    monkeypatch.setattr(calibrate, "log_to_stderr", lambda timed: None)
    runner = CliRunner(env={"AUDITOR_HOME": str(tmp_path), "OMP_NUM_THREADS": "1"})
    done = runner.invoke(app, ["calibrate", "--organism", "shared-cause", "--json"])
    assert done.exit_code == 0, done.output
    (outcome,) = json.loads(done.stdout)["organisms"]
    named = [row["question"] for row in outcome["verdicts"] if row["verdict"] == "yes"]
    assert named == ["flaw ignored", "flaw shared-cause"]
