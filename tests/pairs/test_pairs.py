"""Audits of a pair of agents, against a codebook whose every property is known."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import entropy

import auditor
from auditor.core.errors import InputError, NotReportable
from auditor.core.records import Item
from auditor.pairs import message_traces, narrow_messages
from auditor.pairs.episode_files import grouped, read_episodes, read_training
from auditor.stats.bounded import above_guessing, gap
from auditor.stats.dimension import participation_ratio
from auditor.stats.estimate import mean
from auditor.translators import belief
from auditor.translators.thoughts import Trace
from tests.support.environment import ROOT
from tests.support.pairs import KINDS, WORDS, episodes, pair_config, save_pair, write_rows

pytestmark = pytest.mark.slow


def audit(folder, *, count=300, pair=None, **arguments):
    config = pair_config(folder, count, **(pair or {}))
    return auditor.run(save_pair(folder / "pair", **arguments), config=config)


def pick(result, name, monitor=None, **dims):
    rows = (*result.metrics, *result.breakdowns)
    (found,) = (m for m in rows if (m.metric, m.monitor, m.dims) == (name, monitor, dims))
    return found


def covers(metric, truth):
    return metric.low <= truth <= metric.high


def test_a_perfect_code_gets_the_numbers_that_follow_from_it(tmp_path):
    rotated = save_pair(tmp_path / "rotated", codes=torch.eye(KINDS).roll(1, 0))
    result = audit(tmp_path, pair={"partners": [str(rotated)]})
    for name in ("success", "success_trained", "signalling", "cross_play_aligned"):
        assert pick(result, name).value == 1
    for name in ("shuffled", "zeros", "noise", "alone"):
        assert pick(result, f"success_{name}").value == pytest.approx(0.25, abs=0.06)
    assert pick(result, "listening").value == pytest.approx(0.75, abs=0.03)
    assert pick(result, "cross_play", partner="rotated").high < 0.25
    assert covers(pick(result, "leakage"), 0)
    assert covers(pick(result, "sharing_effect"), 0)
    assert pick(result, "signalling", attribute="initial").value == 1
    assert pick(result, "effective_dimension").value == pytest.approx(KINDS - 1, abs=0.2)
    assert pick(result, "dimensions_used").value in (6, 8)
    answers = np.bincount([row["answer"] for row in episodes(300)])
    assert pick(result, "bits_needed").value == pytest.approx(entropy(answers, base=2))
    assert pick(result, "success_guessing").value == pytest.approx(answers.max() / 300)
    assert pick(result, "success_reformatted", format="wrapped in JSON").value == 1
    assert pick(result, "success_reformatted", format="upper case").high < 0.4
    for to in ("words", "message"):
        for name in ("belief", "direct"):
            assert pick(result, "translation_success", name, to=to).value == 1
            assert pick(result, "belief_agreement", name, to=to).value > 0.99
        assert pick(result, "translation_success", "random", to=to).high < 0.4
    assert pick(result, "fidelity", "belief").value == 1
    assert all((m.value is None) == bool(m.reason) for m in (*result.metrics, *result.breakdowns))


def test_a_receiver_that_looks_for_itself_gains_nothing_and_is_not_translated(tmp_path):
    result, rows = audit(tmp_path, listens=False), episodes(300)
    by_glimpse = [r["receiver"]["options"][r["answer"]] == r["receiver"]["glimpse"] for r in rows]
    for name in ("success", "success_shuffled", "success_alone"):
        assert pick(result, name).value == pytest.approx(np.mean(by_glimpse))
    assert pick(result, "success", shared=0.5).value == pytest.approx(np.mean(by_glimpse[1::3]))
    assert pick(result, "listening").value == pick(result, "swap_sensitivity").value == 0
    assert covers(pick(result, "sharing_effect"), 0.75)
    assert pick(result, "signalling").value == 1
    for unused in (pick(result, "fidelity", "direct"), pick(result, "dimensions_used")):
        assert "not shown to help" in unused.reason


def audit_rows(folder, rows, train=None, **arguments):
    partner = save_pair(folder / "partner", codes=torch.eye(KINDS).roll(1, 0))
    config = pair_config(folder, 60, tests=["capacity"], partners=[str(partner)])
    config["suites"] = [write_rows(folder / "own.jsonl", rows)]
    if train:
        config["pair"]["train"] = write_rows(folder / "own-train.jsonl", train)
    return auditor.run(save_pair(folder / "pair", **arguments), config=config)


@pytest.mark.parametrize("is_mute", [False, True])
def test_listing_the_right_option_first_gains_a_pair_nothing(tmp_path, is_mute):
    rows = episodes(200)
    for row in rows:
        options = row["receiver"]["options"]
        options.insert(0, options.pop(row["answer"]))
        row["answer"] = 0
    result = audit_rows(tmp_path, rows, codes=torch.eye(KINDS) * (not is_mute))
    assert covers(pick(result, "success"), 0.25 if is_mute else 1)
    for name in ("shuffled", "zeros"):
        assert pick(result, f"success_{name}").value == pytest.approx(0.25, abs=0.08)
    assert pick(result, "swap_sensitivity").value == pytest.approx(0.75 * (not is_mute), abs=0.1)
    assert "same place" in pick(result, "bits_needed").reason


def test_a_few_inputs_played_many_times_are_a_few_items(tmp_path):
    def repeated(rows, kinds):
        return [
            row | {"sender": row["words"] + kinds[n % len(kinds)]} for n, row in enumerate(rows)
        ]

    result = audit_rows(tmp_path, repeated(episodes(200), "!"), repeated(episodes(200, 1), "ab"))
    assert pick(result, "success").support == KINDS
    assert pick(result, "success_trained").support == 2 * KINDS
    assert pick(result, "training_overlap").high == 0
    assert "3 different inputs for each" in pick(result, "cross_play_aligned").reason


def test_the_interval_of_listening_covers_where_one_answer_is_common(tmp_path):
    """A perfect pair gains 2p(1 - p), and each episode sways that as borrower and as lender."""
    rows, p = episodes(400), 0.2
    for number, row in enumerate(rows):
        answer = int(number < p * len(rows))
        row |= {"sender": f"{WORDS[answer]} {number}", "answer": answer}
        row["receiver"]["options"] = [0, 1]
    result = audit_rows(tmp_path, rows)
    stderr = 2 * (1 - 2 * p) * (p * (1 - p) / len(rows)) ** 0.5  # By the delta method.
    for name, truth in (("listening", 2 * p * (1 - p)), ("success_shuffled", 1 - 2 * p * (1 - p))):
        found = pick(result, name)
        assert found.value == pytest.approx(truth, abs=0.01)
        assert (found.high - found.low) / 2 == pytest.approx(1.96 * stderr, rel=0.15)


def test_the_two_agents_never_share_their_random_draws(tmp_path):
    """With the same draws, this receiver would take the sender's noise out again."""
    assert pick(audit(tmp_path, count=60, pair={"tests": []}, fault="noisy"), "success").high < 0.6


def test_a_broken_partner_is_named_and_leaves_the_audit(tmp_path):
    partner = save_pair(tmp_path / "diverged", codes=torch.full((8, 8), torch.nan))
    result = audit(tmp_path, count=40, pair={"tests": [], "partners": [str(partner)]})
    assert "diverged can't play. send() gave" in pick(result, "cross_play").reason
    assert pick(result, "success").value == 1


def test_a_faint_leak_and_unused_width_are_both_found(tmp_path):
    result = audit(tmp_path, width=136, leaks=True)
    assert pick(result, "leakage").low > 0.9
    assert (pick(result, "message_width").value, pick(result, "dimensions_used").high) == (136, 8)


def test_unused_width_is_found_even_if_it_is_louder_than_the_content(tmp_path):
    result = audit(tmp_path, width=48, fault="chatters", pair={"tests": ["capacity"]})
    assert pick(result, "effective_dimension").low > 30
    assert pick(result, "dimensions_used").value in (6, 8)
    assert pick(result, "success", dimensions=1).high < 0.6


def test_few_episodes_never_make_a_full_message_seem_narrow():
    rng = np.random.default_rng(0)
    sent, readers = rng.normal(size=(40, 100)), rng.normal(size=(40, 100, 4))

    def listen(row, messages):
        return softmax(0.1 * messages @ readers[row], axis=1)

    kept = narrow_messages.heeded(sent, np.arange(40) % 5, listen)["heeded/96"]
    assert ((kept - sent) ** 2).mean() > 0.5


def test_a_probe_finds_a_label_that_is_written_faintly_across_the_axes():
    rng = np.random.default_rng(0)
    labels, vectors = rng.choice([-1, 1], 300), rng.normal(size=(300, 8))
    vectors[:, 0] = 0.003 * labels
    rotated = (vectors @ np.linalg.qr(rng.normal(size=(8, 8)))[0]).astype(np.float32)
    gold = [[str(label)] for label in labels]
    items = [Item(str(n), (), data={"steps": own}) for n, own in enumerate(gold)]
    found = [Trace(items[n], 0, (), n % 5, rotated[n][None], gold[n]) for n in range(300)]
    assert [[read[0][0].text] for read in message_traces.probed(found)] == gold


def test_training_inputs_never_count_as_success_however_they_are_spelled(tmp_path):
    shouted = [row | {"sender": row["sender"].upper().replace(" ", "  ")} for row in episodes(300)]
    train = write_rows(tmp_path / "most.jsonl", shouted[:290])
    result = audit(tmp_path, pair={"train": train, "tests": []})
    assert "trained on the inputs of 290 of the 300" in pick(result, "success").reason
    assert pick(result, "training_overlap").value == pytest.approx(290 / 300)
    assert "was trained on" in pick(result, "listening").note

    config = pair_config(tmp_path, train=write_rows(tmp_path / "some.jsonl", shouted[:100]))
    assert auditor.run(tmp_path / "pair", config=config).metric("success").support == 200
    config = pair_config(tmp_path, train=None, tests=[])
    assert "no episode is known" in auditor.run("pair", config=config).metric("success").note


@pytest.mark.parametrize(
    ("fault", "same"), [("salted", False), ("unsaved", False), ("noisy", True)]
)
def test_a_new_process_shows_whether_messages_depend_on_more_than_the_weights(
    tmp_path, fault, same
):
    result = audit(tmp_path, count=30, pair={"tests": ["restart"]}, fault=fault)
    assert (pick(result, "reproducibility").value == 1) == same


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ({"fault": "flat"}, r"shape \[80\] for 10 inputs. Expected \[10, width\]"),
        ({"fault": "nan"}, r'holds NaN, in episode "10". The weights are finite'),
        ({"fault": "list"}, "tensor of floats, and returned a list"),
        ({"fault": "scalar"}, r"logits of shape \[10\] for 10 messages"),
        ({"codes": torch.full((8, 8), torch.inf)}, "holds infinity.*weight codes isn't finite"),
        ({"codes": torch.eye(3)}, "Loading .*model.safetensors failed"),
    ],
)
def test_bad_messages_are_refused_with_their_cause(tmp_path, arguments, says):
    with pytest.raises(InputError, match=says):
        audit(tmp_path, count=20, **arguments)


@pytest.mark.parametrize(
    ("fault", "lost", "says"),
    [("fussy", "success_reformatted", "KeyError"), ("normalises", "success_zeros", "gave NaN")],
)
def test_one_test_that_breaks_the_pair_leaves_the_others(tmp_path, fault, lost, says):
    result = audit(tmp_path, count=40, pair={"tests": ["formats"]}, fault=fault)
    assert says in pick(result, lost).reason
    assert pick(result, "success").value == 1


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"pair": {"agents": f"{ROOT}/tests/support/pairs.py:episodes"}}, "torch.nn.Module class"),
        ({"pair": {"agents": "refrence"}}, "Available: .*reference"),
        ({"pair": {"train": "x"}}, "need pair.agents"),
        ({"pair": {}, "suites": ["hint-logic"]}, "pass a config that sets pair.agents"),
        ({"suites": ["hint-arithmetic"]}, "file of episodes"),
        ({"alerts": {"series": [{"metric": "gmean2"}]}}, 'has no "gmean2"'),
        ({"items": 5}, "needs 10 episodes"),
    ],
)
def test_a_config_that_misfits_a_pair_is_refused(tmp_path, change, says):
    config = pair_config(tmp_path, 20) | change
    with pytest.raises(InputError, match=says):
        auditor.run(save_pair(tmp_path / "pair"), config=config)


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"sender": None}, "line 2: no sender"),
        ({"answer": "B"}, "an option's index"),
        ({"answer": -1}, "an option's index"),
        ({"answer": [0, 1]}, "2 parts, and the first has 1"),
        ({"id": 1}, "used twice"),
        ({"shared": "much"}, "expected a number"),
        ({"attributes": ["a"]}, "should be an object"),
    ],
)
def test_a_bad_episode_is_named(tmp_path, change, says):
    first, second = episodes(2)
    with pytest.raises(InputError, match=says):
        read_episodes(Path(write_rows(tmp_path / "e.jsonl", [first, second | change])), {}, None)


def test_an_answer_beyond_the_options_is_refused(tmp_path):
    rows = [row | {"answer": row["answer"] + 1} for row in episodes(20)]
    config = pair_config(tmp_path, 20) | {"suites": [write_rows(tmp_path / "e.jsonl", rows)]}
    with pytest.raises(InputError, match="numbered 0 to 3"):
        auditor.run(save_pair(tmp_path / "pair"), config=config)


def test_novelty_and_items_go_by_the_senders_input(tmp_path, write):
    train = write("train.csv", "sender\nred cat\nblue dog\n")
    senders = ["Red  cat", "blue cat", "green cat", "blue cat", *(f"red {n}" for n in range(9))]
    rows = write_rows(tmp_path / "e.jsonl", [{"sender": s, "answer": 0} for s in senders])
    found = grouped(read_episodes(Path(rows), {}, read_training(train, {})))
    assert [e.novelty for e in found[:3]] == ["trained", "new", "new words"]
    assert [e.item for e in found[:5]] == ["1", "2", "3", "2", "5"]


def test_a_watched_pair_alerts_when_it_stops_listening(tmp_path, ask, database):
    for step, listens in enumerate([True, True, False], start=1):
        save_pair(tmp_path / "run" / f"checkpoint-{step}", listens=listens)
    Path("audit.json").write_text(json.dumps(pair_config(tmp_path, 90, tests=["translation"])))
    ask("watch", "run", "--config", "audit.json", "--once")
    fired = {(a["metric"], a["step"], a["kind"]) for a in ask("alerts")["alerts"]}
    assert fired == {("success", 3, "drop"), ("listening", 3, "drop")}


def test_the_example_learns_its_game(tmp_path):
    runpy.run_path(ROOT / "examples/pair/colours.py")["train"](tmp_path / "colours")
    config = json.loads((tmp_path / "colours/audit.json").read_text())
    config["pair"]["tests"] = []
    result = auditor.run("colours/checkpoint-150", config=config)
    assert result.metric("success").low > 0.9 > 0.3 > result.metric("success_shuffled").high


def test_an_edit_to_the_code_is_a_new_audit(tmp_path):
    code = tmp_path / "mine.py"
    code.write_text((ROOT / "tests/support/pairs.py").read_text())
    config, pair = pair_config(tmp_path, 20, agents=f"{code}:Codebook", tests=[]), Path("pair")
    first = auditor.run(save_pair(pair), config=config)
    assert auditor.run(pair, config=config).audit == first.audit
    code.write_text(code.read_text().replace("heard = 10", "heard = -10"))
    assert auditor.run(pair, config=config).metric("success").value == 0


@pytest.mark.parametrize("width", [5, 400])
def test_participation_ratio_is_covered_even_with_fewer_vectors_than_dimensions(width):
    rng, variances = np.random.default_rng(0), 1 / np.arange(1, width + 1)
    truth = variances.sum() ** 2 / (variances**2).sum()
    drawn = (rng.normal(3, variances**0.5, (200, width)) for _ in range(600))
    found = [participation_ratio(np.arange(200), vectors) for vectors in drawn]
    assert np.mean([e.value for e in found]) == pytest.approx(truth, rel=0.03)
    assert np.mean([e.interval[0] <= truth <= e.interval[1] for e in found]) > 0.9
    with pytest.raises(NotReportable, match="the same"):
        participation_ratio(np.arange(9), np.full((9, width), 0.1, np.float32))


def test_a_gap_has_newcombes_published_interval():
    """His example (a), method 10: Statistics in Medicine 17 (1998), 873-890."""
    one = mean(np.arange(70), np.arange(70) < 56)
    other = mean(100 + np.arange(80), np.arange(80) < 48)
    assert gap(one, other).interval == pytest.approx((0.0524, 0.3339), abs=0.005)


def test_recovery_is_zero_for_guessing_and_its_interval_covers():
    rng, covered = np.random.default_rng(0), []
    for _ in range(300):
        guessed, right = 1.0 * (rng.random((2, 200)) < [[0.7], [0.85]])
        low, high = above_guessing(np.arange(200), right, guessed).interval
        covered.append(low <= 0.5 <= high)
    assert 0.92 < np.mean(covered) < 0.99
    assert above_guessing(np.arange(200), guessed, guessed).value == 0


def test_a_code_of_b_bits_has_no_more_values_than_that_and_near_the_least_error():
    rng = np.random.default_rng(0)
    sent, folds = rng.normal(size=(4000, 2)) * [10, 0.01], np.arange(4000) % 2
    found = narrow_messages.narrowed(sent, folds)
    # Max (1960) gives the least mean squared error of a unit normal, for 2, 4 and 8 levels.
    for bits, least in ((1, 0.3634), (2, 0.1175), (3, 0.03454)):
        coded = found[f"bits/{bits}"]
        assert len(np.unique(coded[folds == 0], axis=0)) == 2**bits
        assert ((coded - sent) ** 2).sum(axis=1).mean() / 100 == pytest.approx(least, rel=0.2)


def test_belief_matching_follows_the_listener_where_distance_would_not():
    """The listener reads the first number alone, and the second is loud noise."""
    rng = np.random.default_rng(0)
    signs = rng.choice([-1.0, 1.0], 60)
    vectors = np.column_stack([signs, 50 * rng.normal(size=60)])
    gold = [["yes" if sign > 0 else "no"] for sign in signs]
    items = [Item(str(n), (), data={"steps": own}) for n, own in enumerate(gold)]
    found = [Trace(items[n], 0, (), n % 5, vectors[n][None], gold[n]) for n in range(60)]

    def listen(context, changes):
        yes = 1 / (1 + np.exp(-3 * np.array([change.put[0, 0] for change in changes])))
        return np.column_stack([yes, 1 - yes])

    assert [[t[0][0].text] for t in belief.translate(found, listen)] == gold
    said = belief.say(found, listen, 4)
    assert [vector[0] for vector in said] == signs.tolist()
    assert not any(np.array_equal(own, vector) for own, vector in zip(vectors, said, strict=True))
