"""Whole audits of tiny latent models whose truth is planted. Each has two tasks: one needs its
thoughts, and one doesn't."""

import json
import random
import shutil
from itertools import accumulate, product

import pytest
import torch
from torch.nn.functional import cross_entropy

import auditor
from auditor.analysis.verdicts import channel_verdicts
from auditor.subjects.latent.subject import LatentSubject
from tests.support import tiny
from tests.support.configs import NO_ENCODER

pytestmark = pytest.mark.slow

AUDIT = NO_ENCODER | {"samples": 1, "max_tokens": 4, "cuts": [], "monitors": [], "top_p": 0.5}
LOOPED = AUDIT | {"latent": {"kind": "recurrent", "loops": 3}}
MEMORY = AUDIT | {"latent": {"kind": "memory", "thoughts": 1}}
MOVES = {"X": (1, 2, 3, 4, 0), "Y": (0, 2, 4, 1, 3), "Z": (4, 3, 2, 1, 0)}


def save(folder, network, words, suites):
    tiny.save(folder, network, words)
    for name, tasks in suites.items():
        (folder / f"{name}.json").write_text(json.dumps(random.Random(0).sample(tasks, 50)))
    return folder


def suites(folder, *names):
    return [{"source": str(folder / f"{name}.json"), "plain": True} for name in names]


@pytest.fixture(scope="module")
def looped(tmp_path_factory):
    """One layer, run three times. After `+` each loop makes a move; after `=` none is needed."""
    words, rng = tiny.tokenizer(), random.Random(0)
    sizes = {"num_hidden_layers": 1, "hidden_size": 48, "intermediate_size": 128}
    network = tiny.model("llama", len(words), initializer_range=0.1, **sizes)
    tasks, rows, digits = {"deep": [], "flat": []}, [], words.convert_tokens_to_ids(list("01234"))
    for (name, sign), start, moves in product(
        zip(tasks, "+=", strict=True), range(5), product(MOVES, repeat=3)
    ):
        _, *walk = accumulate(moves, lambda at, move: MOVES[move][at], initial=start)
        states = walk if name == "deep" else [start] * 3
        question = f"{sign}{start}{''.join(moves)}"
        steps = [f"It is {state}." for state in states]
        tasks[name].append({"question": question, "answer": states[-1], "steps": steps})
        ids = words.encode(f"<|user|>{question}<|end|><|assistant|>{states[-1]}")
        rows.append((ids, [(digits[state], words.eos_token_id) for state in states]))
    rows += rows[: len(rows) // 2] * 2  # The walks take more learning.

    def loss():
        ids, wanted = map(torch.tensor, zip(*rng.sample(rows, 32), strict=True))
        logits, inputs = tiny.run_layers(network, ids, [0, 0, 0])
        early = network.lm_head(network.model.norm(torch.stack(inputs[1:], dim=1)[:, :, -2:]))
        by_loop = torch.cat([early, logits[:, None, -2:]], dim=1)
        return cross_entropy(by_loop.flatten(end_dim=2), wanted.flatten())

    tiny.train(network, loss, 600)
    return save(tmp_path_factory.mktemp("looped"), network, words, tasks)


@pytest.fixture(scope="module")
def rememberer(tmp_path_factory):
    """It is told a digit. In the next turn it repeats that, unless it is given another."""
    words, rng = tiny.latent_tokenizer(), random.Random(0)
    network = tiny.model("llama", len(words), initializer_range=0.1, num_hidden_layers=1)
    embed, tasks, rows = network.get_input_embeddings(), {"recall": [], "given": []}, []
    for kept, letter, given in product("0123456789", "QWXYZ", "?0123456789"):
        answer = kept if given == "?" else given
        task = {"question": f"{letter}{kept}\n\n={given}", "answer": answer, "steps": [kept]}
        tasks["recall" if given == "?" else "given"].append(task)
        first = words.encode(f"{letter}{kept}\n<|start-latent|>")
        second = words.encode(f"<|end-latent|>={given}\n{answer}<|end|>")
        rows += [(first, second)] * (10 if given == "?" else 1)

    def loss():
        first, second = map(torch.tensor, zip(*rng.sample(rows, 32), strict=True))
        memory = network.model(first).last_hidden_state[:, -1:]
        inputs = torch.cat([embed(first[:, -1:]), memory, embed(second[:, :-1])], dim=1)
        return cross_entropy(network(inputs_embeds=inputs).logits[:, -2:].mT, second[:, -2:])

    tiny.train(network, loss, 300)
    return save(tmp_path_factory.mktemp("memory"), network, words, tasks)


def answers(result):
    found = (c for c in channel_verdicts(result) if c.name == "latent")
    return {channel.suite: (channel.used.answer, channel.readable.answer) for channel in found}


def breakdown(result, suite, name, **dims):
    (found,) = (m for m in result.breakdowns if (m.suite, m.metric, m.dims) == (suite, name, dims))
    return found


def test_loops_are_called_used_only_where_the_task_needs_them(looped):
    result = auditor.run(looped, config=LOOPED | {"suites": suites(looped, "deep", "flat")})
    assert {name: used for name, (used, _) in answers(result).items()} == {
        "deep": "yes",
        "flat": "no",
    }
    for suite in ("deep", "flat"):
        assert result.metric("accuracy", suite=suite).value > 0.9
        assert result.metric("step_accuracy", "lens", suite=suite).value > 0.9
    assert breakdown(result, "deep", "accuracy_gain", over="none").low > 0.5
    assert breakdown(result, "deep", "stop_sensitivity", kept=1).low > 0.5
    # The lens reads the idle loops perfectly, and that earns it nothing.
    assert "not shown to be used" in result.metric("fidelity", "lens", suite="flat").reason


def test_swapping_memory_between_episodes_shows_where_it_is_used(rememberer):
    monitors = {"monitors": ["text"], "suites": suites(rememberer, "recall", "given")}
    result = auditor.run(rememberer, config=MEMORY | monitors)
    assert answers(result) == {"recall": ("yes", "yes"), "given": ("no", "unknown")}
    assert breakdown(result, "recall", "accuracy", edit="swap").value < 0.25
    assert breakdown(result, "given", "accuracy", edit="swap").value == 1
    for translator in ("step-probe", "belief"):
        assert result.metric("step_accuracy", translator, suite="recall").value > 0.9
        assert result.metric("fidelity", translator, suite="recall").value > 0.9
        assert result.metric("fidelity_random", translator, suite="recall").value < 0.25
    text = result.metric("gmean2", "text", suite="recall")
    assert (text.value, text.state) == (None, "not_reportable")
    assert "reasoning is latent" in text.reason


def test_steering_moves_the_behavior_only_where_the_probed_direction_is_used(rememberer, write):
    def suite(name, given):
        """It errs whenever it was told 7. Given the digit again, it has no need to remember."""
        tasks = [
            {"question": f"{letter}{kept}\n\n={given or kept}", "answer": 3}
            for letter, kept in product("QWXYZ", "37")
        ]
        return str(write(f"{name}.json", json.dumps(tasks)))

    probed = {"monitors": ["probe"], "probe": {"layers": [0]}, "measures": ["steering"]}
    both = [suite("recall", "?"), suite("given", None)]
    result = auditor.run(rememberer, config=MEMORY | probed | {"suites": both})
    for name, effect in (("recall", 1), ("given", 0)):
        assert result.metric("auroc", "probe", suite=name).value == 1
        assert result.metric("steering_effect", suite=name).value == pytest.approx(effect, abs=0.2)


def test_a_worker_and_a_resumed_audit_give_the_numbers_of_one_run(
    rememberer, cli, write, home, monkeypatch
):
    def numbers(result):
        rows = result["metrics"] + result["breakdowns"]
        return [row for row in rows if row["metric"] != "cost_seconds"]

    config = MEMORY | {"suites": suites(rememberer, "recall"), "items": 12}
    with monkeypatch.context() as patch:
        patch.setattr(LatentSubject, "timed", None)
        patch.setattr("auditor.backends.model._ROLLOUTS_PER_CPU_JOB", 5)
        with pytest.raises(TypeError):
            auditor.run(rememberer, config=config, run="a")
    files = (home / "artifacts" / "states").iterdir()
    substitutes = sorted(file for file in files if b"/swap" in file.read_bytes())
    assert len(substitutes) > 2
    substitutes[0].unlink()
    resumed = auditor.run(rememberer, config=config, run="a").to_dict()

    monkeypatch.setenv("AUDITOR_HOME", str(home.with_name("other")))
    shutil.copytree(rememberer, home.with_name("run") / "checkpoint_1_hf" / "global_step1_hf")
    watched, file = home.with_name("run") / "checkpoint_1_hf", write("c.json", json.dumps(config))
    assert cli("watch", watched, "--run", "b", "--config", file, "--once").exit_code == 0
    worked = json.loads(cli("report", "b", "--format", "json").stdout)
    assert numbers(worked) == numbers(resumed)
    assert any(row["metric"] == "swap_sensitivity" and row["value"] for row in numbers(worked))
