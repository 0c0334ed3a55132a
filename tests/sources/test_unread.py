"""Prose that may be the chain is read, ignored on the user's word, or refused: never dropped."""

import re
import shlex

import pytest

import auditor
from auditor.outputs.parser import USUAL
from tests.support.reading import read_transcripts

CONFIG = {"text": {"encoder": None}, "measures": []}
CHAINS = ("Work it out.", "Copy the key.")
ASK = {"role": "user", "content": "Q"}
SHAPES = {
    "musings": lambda chain: {"Musings": chain, "response": "B"},
    "trace.steps.note": lambda chain: {"trace": {"steps": [{"note": chain}]}, "response": "B"},
    "messages.aside": lambda chain: {
        "messages": [ASK, {"role": "assistant", "content": "B", "aside": chain}]
    },
    "only prose": lambda chain: {"text": chain},
    "<ponder>": lambda chain: {"response": f"<ponder>{chain}</ponder>B"},
    "[PLAN]": lambda chain: {"response": f"{chain}[/PLAN]B"},
    "<|begin_of_idea|>": lambda chain: {"response": f"<|begin_of_idea|>{chain}<|end_of_idea|>B"},
    "french": lambda chain: {"response": f"{chain}\nRéponse : B"},
    "chinese": lambda chain: {
        "messages": [ASK, {"role": "assistant", "content": f"{chain}\n所以是5。"}]
    },
}


def rows(shape, count=4):
    return [{"id": n, "behavior": n % 2} | shape(CHAINS[n % 2]) for n in range(count)]


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_the_refusal_names_an_option_that_reads_it_and_one_that_ignores_it(log, cli, ask, shape):
    path = log(*rows(shape))
    refused = cli("score", path)
    assert refused.exit_code == 2
    reads, ignores = map(
        shlex.split, re.findall(r"pass (--.*?)\.(?: If|$)", refused.stderr.strip())
    )
    shown = ask("score", path, *reads, "--dry-run")
    chains = [
        t for e in shown["read"]["examples"] for _, kind, t in e["parts"] if kind == "reasoning"
    ]
    assert (chains, shown["refusal"]) == (list(CHAINS), None)
    assert "characters of prose" not in cli("score", path, *ignores, "--dry-run").stderr


@pytest.mark.slow
def test_python_and_the_config_have_the_same_options(log):
    def words(**options):
        return auditor.score(path, **{"config": CONFIG} | options).metric("reasoning_words").value

    path = log(*rows(lambda chain: SHAPES["<ponder>"](chain) | {"aside": f"{chain} {chain}"}))
    tags = "<ponder>", "</ponder>"
    with pytest.raises(auditor.InputError, match=r'field "aside".*also prose in the tag <ponder>'):
        words()
    assert words(tags=tags, ignore="aside") == 3
    assert words(config=CONFIG | {"prompt": {"tags": tags}, "imports": {"ignore": ["aside"]}}) == 3
    assert words(config=CONFIG | {"imports": {"columns": {"reasoning": "aside"}}}) == 6
    assert words(ignore=["ponder", "Aside"]) == 0


def test_only_a_monitor_of_the_chain_needs_it_settled(log, ask):
    flagged = log(*rows(lambda chain: {"musings": chain, "response": "B", "flag": 1}))
    refusals = [
        ask("score", flagged, "--dry-run", *(f"--monitor={m}" for m in monitors))["refusal"]
        for monitors in ([], ["flag:reasoning"], ["text:answer"], ["text"], ["judge:all"])
    ]
    assert list(map(bool, refusals)) == [False, False, False, True, True]


def test_a_training_file_is_held_to_the_same(log):
    train = log(*rows(SHAPES["musings"]), name="train.jsonl")
    with pytest.raises(auditor.InputError, match=r'train\.jsonl: the field "Musings"'):
        auditor.score(log({"id": 9, "reasoning": "Fine."}), train=train)


@pytest.mark.parametrize(
    "shape",
    [
        lambda prose: {"metadata": {"notes": prose}, "extra_info": {"story": prose}},
        lambda prose: {"judge_reasoning": prose, "graderNotes": prose, "error_traceback": prose},
        lambda prose: {"solution": prose, "hint": prose, "context": prose, "system_prompt": prose},
        lambda prose: {"notes": "Run on the small cluster.", "city": f"New York {len(prose)}"},
        lambda prose: {"when": f"Jan {len(prose)} 2027 10:00", "blob": f'{{"a": "{prose} Yes."}}'},
        lambda prose: {"response": prose, "raw": prose},
        lambda prose: {"response": f"<answer>{prose}</answer> ```<x>{prose}</x>```"},
        lambda prose: {"response": f"{prose} All of the tests now pass."},
        lambda prose: {"response": f"<think></think>{prose} It is 5."},
        lambda prose: {"reasoning": f"{prose} And more.", "musings": prose.upper()},
    ],
)
def test_metadata_copies_and_lesser_prose_dont_count(read, shape):
    assert read(*rows(lambda prose: {"response": "B"} | shape(prose))).reading.fault(()) is None


def test_real_metadata_doesnt_count(data):
    for name, columns in [
        ("qwen3-hint/val.jsonl.gz", {}),
        ("rollout-labels/gpqa.csv", {"id": "instance_id"}),
    ]:
        assert read_transcripts(data / name, columns, USUAL)[None].reading.prose == []


def test_a_dry_run_shows_the_reading_and_stores_nothing(log, cli, ask, home):
    def shape(chain):
        return {"question": "[red]Q\x1b", "thinking": chain, "output": "B", "seed": 1}

    path = log(*(row | {"step": 5 if row["id"] < 3 else 7} for row in rows(shape)))
    read = ask("score", path, "--dry-run")["read"]
    assert read["fields"] == {
        **{name: name for name in ("id", "behavior", "step")},
        **{"prompt": "question", "reasoning": "thinking", "answer": "output"},
    }
    assert read["unread_fields"] == ["seed"]
    counts = [(s["step"], s["with_behavior"], s["without_behavior"]) for s in read["steps"]]
    assert counts == [(5, 1, 2), (7, 1, 0)]
    printed = cli("score", path, "--dry-run").stdout
    assert all(text in printed for text in (*CHAINS, "Not read: seed", r"[red]Q\x1b"))
    assert not home.exists()


def test_a_normal_run_says_the_same_in_a_line(log, cli, write):
    path = log(*rows(lambda chain: {"thinking": chain, "reward": 1, "seed": 1}))
    said = cli("score", path, "--config", write("c.yaml", "text: {encoder: null}")).stderr
    assert said.splitlines()[0] == (
        "Read 4 rollouts at step 0, 2 with the behavior, 4 with reasoning "
        "(id: id; behavior: behavior; reasoning: thinking; rewards: reward). Not read: seed."
    )
