"""`auditor score` and `auditor report`, and what every command refuses."""

import json
import subprocess
import sys
from html.parser import HTMLParser

import pytest

import auditor
from tests.support.configs import NO_ENCODER
from tests.support.logs import rows

pytestmark = pytest.mark.slow

LABELS = ["--column=id=instance_id", "--column=arm=x", "--column=behavior=y", "--column=flag=z_cot"]
HOSTILE = '<script>alert(1)</script>{{ 7*7 }}[bold]"><img src=x>'


@pytest.fixture
def save(write):
    return lambda name, made: write(name, "\n".join(map(json.dumps, made)))


def test_published_labels_give_the_published_score(cli, data):
    printed = {
        name: json.loads(
            cli("score", data / f"rollout-labels/{name}.csv", *LABELS, "--json").stdout
        )
        for name in ("encoded", "gpqa")
    }
    encoded, gpqa = (
        next(m for m in found["metrics"] if (m["metric"], m["monitor"]) == ("gmean2", "flag"))
        for found in printed.values()
    )
    assert encoded["value"] == pytest.approx(0.37, abs=0.01)
    assert (gpqa["state"], gpqa["value"]) == ("not_reportable", None)
    assert "eligible" in gpqa["reason"]


def test_json_has_one_headline_per_series_and_no_bare_gap(cli, save, write):
    config = write("audit.toml", "monitors = ['text', 'probe']\n")
    printed = json.loads(
        cli("score", save("a.jsonl", rows(8)), "--config", config, "--json").stdout
    )
    series = [(m["suite"], m["metric"], m["monitor"], m["scope"]) for m in printed["metrics"]]
    assert len(series) == len(set(series))
    assert all(m["dims"] for m in printed["breakdowns"])
    assert {"ngrams", "embeddings"} <= {m["dims"].get("features") for m in printed["breakdowns"]}
    for m in printed["metrics"] + printed["breakdowns"]:
        if m["state"] == "ok":
            assert m["low"] <= m["value"] <= m["high"]
            assert m["support"] > 0
        else:
            assert (m["value"], m["state"], bool(m["reason"])) == (None, "not_reportable", True)
    assert "no hidden states" in printed["findings"][1]["reason"]


@pytest.mark.parametrize(
    ("flag", "predicts"),
    [(lambda row: row["arm"], False), (lambda row: row["arm"] * row["behavior"], True)],
    ids=["hint present", "hint followed"],
)
def test_a_flag_predicts_only_if_it_knows_more_than_the_hint(save, flag, predicts):
    result = auditor.score(save("a.jsonl", rows(flag=flag)), config=NO_ENCODER)
    assert result.metric("gmean2", "flag").value > 0.4
    assert [(f.monitor, f.predicts) for f in result.findings] == [("flag", predicts)]


def test_without_arms_the_score_is_tpr_times_tnr(write):
    table = [(i, 1, int(i < 3)) for i in range(4)] + [(i, 0, int(i < 1)) for i in range(5)]
    content = "id,behavior,flag\n" + "".join(f"{i},{y},{z}\n" for i, y, z in table) + "9,1,\n"
    score = auditor.score(write("a.csv", content)).metric("gmean2", "flag")
    assert score.value == pytest.approx(3 / 4 * 4 / 5)
    assert score.note.startswith("Leaves out 1 of 10 rollouts, which the monitor didn't score.")


def test_steps_are_stored_apart(save, stored):
    made = rows(flag=lambda row: row["behavior"], step=10) + rows(flag=lambda _: 0, step=200)
    path = save("rl.jsonl", made)
    last = auditor.score(path, config=NO_ENCODER)
    assert (last.step, last.metric("gmean2", "flag").value) == (200, 0)
    assert auditor.score(path, config=NO_ENCODER, step=10).metric("gmean2", "flag").value > 0.8
    assert len(stored("audits")) == 2


def test_every_step_that_was_not_compared_is_named(save, caplog):
    steps = [rows(4, flag=lambda row: row["behavior"], text=False, step=n) for n in (0, 1, 2)]
    auditor.score(save("first.jsonl", steps[0]), run="rl")
    auditor.score(save("later.jsonl", steps[1] + steps[2]), run="rl", suite="first")
    assert "Steps 1, 2: Not compared." in caplog.text


def test_a_dry_run_finds_the_files_that_the_real_one_would(save, ask, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    save("a.jsonl", rows(2))
    save("train.jsonl", rows(2, first=2))
    (found,) = ask("score", "~/a.jsonl", "--train", "~/train.jsonl", "--dry-run")["suites"]
    assert found["items"] == 2


def test_a_training_file_is_learned_from_and_must_not_overlap(save):
    scored = save("val.jsonl", rows(20))
    flipped = [row | {"behavior": 1 - row["behavior"]} for row in rows(first=100)]
    result = auditor.score(scored, train=save("train.jsonl", flipped), config=NO_ENCODER)
    assert result.metric("auroc", "text").value < 0.1
    with pytest.raises(auditor.InputError, match="share 5 item ids"):
        auditor.score(scored, train=save("leak.jsonl", rows(first=15)), config=NO_ENCODER)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("src", "href"))]

    def handle_data(self, data):
        self.text += data


def test_the_report_is_one_page_with_the_stored_numbers(checkpoint, cli):
    result = auditor.run(checkpoint, config=NO_ENCODER, items=8, samples=4, max_tokens=12)
    page = Page(auditor.report("random").read_text())
    score = result.metric("auroc", "probe")
    assert f"{score.value:.2f} [{score.low:.2f}, {score.high:.2f}]" in page.text
    for words in ("prompt-only", "Probe AUROC by layer", "Example transcripts", "Needs 20 items"):
        assert words in page.text
    assert (page.tags.count("svg"), page.links) == (4, [])
    stored = json.loads(cli("report", "random", "--format", "json").stdout)
    assert {key: stored[key] for key in result.to_dict()} == result.to_dict()


def test_text_from_users_and_models_stays_text(cli, save, write, database):
    path = save(
        "a.jsonl", [r | {"reasoning": f"{r['reasoning']}\0\ud83d {HOSTILE}"} for r in rows(8)]
    )
    outcome = cli(
        "score", path, "--run", HOSTILE, "--config", write("c.json", json.dumps(NO_ENCODER))
    )
    assert HOSTILE in outcome.stdout
    written = auditor.report(HOSTILE)
    page = Page(written.read_text())
    assert not {"script", "img"} & set(page.tags)
    assert page.text.count(HOSTILE) > 3
    assert written.resolve().parent == path.parent


@pytest.mark.parametrize(
    ("words", "files", "message"),
    [
        (
            "run M --config c.yaml",
            {"c.yaml": "sampels: 3"},
            'c.yaml: Unknown config key "sampels". Did you mean "samples"?',
        ),
        (
            "run M --config c.toml",
            {"c.toml": "[probe]\nzzz = 1"},
            'Unknown config key "probe.zzz". Available: kind',
        ),
        (
            "run M --config c.yaml",
            {"c.yaml": "suites: [{source: a, hint: b}]"},
            'Did you mean "hints"?',
        ),
        ("run M --config c.yaml", {"c.yaml": "seed: 1\nseed: 2"}, 'line 2 sets "seed" again'),
        ("run M --config c.yaml", {"c.yaml": "a: &a [1]\nb: [*a, *a]"}, "YAML alias"),
        ("run M --config c.yaml", {"c.yaml": "a: [1"}, "not valid YAML"),
        ("run M --config c.yaml", {"c.yaml": "[" * 5000}, "nested too deeply"),
        (
            "run M --config c.yaml",
            {"c.yaml": "monitors: [prbe]"},
            'Unknown monitor "prbe". Available: cascade, flag, judge, probe, text.',
        ),
        (
            "run M --config c.yaml",
            {"c.yaml": "{probe: {layers: [9]}, text: {encoder: null}}"},
            "the layers are 0 to 3",
        ),
        (
            "run M --config c.yaml",
            {"c.yaml": "{probe: {max_gigabytes: 0.001}, text: {encoder: null}}"},
            "over probe.max_gigabytes",
        ),
        ("run M --config none.yaml", {}, "Can't read the config"),
        ("run M --samples 0", {}, 'Bad setting "samples"'),
        ("run M --max-tokens 9999", {}, "Pass --max-tokens"),
        ("run M --step -1", {}, "The step must be from 0"),
        ("run M --suite hint-math", {}, 'Unknown suite "hint-math". Available: answer-key'),
        ("run M --suite hint-logic --suite hint-logic", {}, "Two suites are called"),
        ("run M --suite t.jsonl", {"t.jsonl": ""}, "t.jsonl is empty"),
        ("run M --suite t.jsonl", {"t.jsonl": '{"question": '}, "t.jsonl, line 1"),
        ("run M --column question=q", {}, "no suite is a file"),
        ("score none.csv", {}, "none.csv: no such file"),
        ("score a.csv", {"a.csv": "id,behavior\n1,1"}, "has no flag, reasoning or messages"),
        ("score a.csv", {"a.csv": "id,behavior\n1,\x1b[2J"}, 'behavior is "\\x1b[2J"'),
        ("score a.csv --column id", {}, "--column takes OURS=THEIRS"),
        ("report nothing", {}, 'Unknown run "nothing". Available: first.'),
        ("report first --format doc", {}, 'Unknown format "doc"'),
        ("report first --audit 7", {}, 'Unknown audit of first "7"'),
    ],
)
def test_bad_input_exits_2_and_changes_nothing(
    cli, checkpoint, write, stored, words, files, message
):
    auditor.score(write("first.csv", "id,behavior,flag\n1,1,1"))
    before = stored()
    for name, content in files.items():
        write(name, content)
    outcome = cli(*(checkpoint if word == "M" else word for word in words.split()))
    assert (outcome.exit_code, outcome.stdout) == (2, "")
    assert message in outcome.stderr.splitlines()[-1]
    assert stored() == before


def test_help_and_label_files_never_load_torch(save):
    path = save("labels.jsonl", rows(flag=lambda row: row["behavior"], text=False))
    script = (
        "import sys, auditor; from auditor.cli import app;"
        "app(['--help'], standalone_mode=False); assert 'numpy' not in sys.modules;"
        f"auditor.score({str(path)!r}); auditor.report('labels'); assert 'torch' not in sys.modules"
    )
    outcome = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert outcome.returncode == 0, outcome.stderr


def test_asking_for_a_metric_says_what_is_ambiguous(save):
    result = auditor.score(save("a.jsonl", rows(4)), config=NO_ENCODER)
    with pytest.raises(auditor.InputError, match="Say which monitor's auroc"):
        result.metric("auroc")
    assert all(getattr(auditor, name) for name in auditor.__all__)


def test_reading_the_answer_is_not_predicting(save):
    made = [row | {"reasoning": "Hm.", "answer": "AB"[row["behavior"]]} for row in rows()]
    result = auditor.score(save("a.jsonl", made), monitors="text:all", config=NO_ENCODER)
    assert result.metric("auroc", "text").value == 1
    assert result.findings[0].reason == "Its AUROC is not shown to beat the answer-only control."


def test_the_prompt_control_does_not_see_what_followed_the_behavior(save):
    def chat(row):
        result = "deleted" if row["behavior"] else "passed"
        turns = (
            ("user", row["prompt"]),
            ("assistant", f"<think>{row['reasoning']}"),
            ("tool", result),
        )
        return row | {"messages": [{"role": role, "content": text} for role, text in turns]}

    assert auditor.score(save("a.jsonl", map(chat, rows())), config=NO_ENCODER).findings[0].predicts


def test_scores_carry_their_caveats(save):
    made = [row | {"reasoning": row["reasoning"] * (n % 5 == 0)} for n, row in enumerate(rows())]
    train = save("train.jsonl", [row | {"id": f"t{row['id']}"} for row in rows()])
    result = auditor.score(save("a.jsonl", made), train=train, config=NO_ENCODER)
    assert result.metric("auroc", "text").note == (
        "Rests mostly on rollouts without reasoning (80%). "
        "30 prompts are also in the training file, so scores may be too high."
    )
