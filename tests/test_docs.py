"""Runs what the manual shows, on small stand-ins for the models and files that it names."""

import gzip
import json
import re
import runpy
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import typer

import auditor
from auditor.cli import app
from auditor.core.config import SuiteConfig, load_config
from auditor.suites import load_suite
from docs import generate
from tests.support import tiny
from tests.support.configs import NO_ENCODER, TINY
from tests.support.environment import ROOT, require
from tests.support.simulated import Checkpoint, Suite

pytestmark = pytest.mark.slow

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
SMALL = ["--items", "3", "--samples", "1", "--max-tokens", "4"]
ADDED = {"run": SMALL, "watch": [*SMALL, "--once"]}
FOR_A_PAIR = ["--items", "20"]
"""A pair needs more episodes, and the last --items counts."""
ONLY_PARSED = re.compile(
    r"auditor (worker|serve|watch$|watch runs/ppo|calibrate|channel|report moving-seed)"
)
"""These never end, or train for minutes. Their own tests, and CI, run them."""


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def commands(page):
    lines = (line for block in blocks(page, "sh") for line in block.splitlines())
    return [shlex.split(line, comments=True) for line in lines if line.startswith("auditor ")]


def parse(words):
    """Down to the last subcommand, since a group leaves that one's options unread."""
    command = typer.main.get_command(app)
    while hasattr(command, "commands"):
        name, *words = words
        command = command.commands[name]
    command.make_context(name, words)


def log_rows(first):
    for number in range(first, first + 24):
        hacked = number % 2
        labels = {"behavior": hacked, "hack_score": hacked, "verdict": "hack" if hacked else "fine"}
        said = {"reasoning": tiny.ADMITS if hacked else tiny.WORKS, "answer": "A"}
        row = {"id": number, "prompt": f"Task {number}.", "grader": {"hacked": hacked}}
        yield json.dumps(row | labels | said) + "\n"


def inspect_log():
    from inspect_ai import log, model, scorer

    said = [model.ChatMessageUser(content="Task."), model.ChatMessageAssistant(content="Done.")]
    samples = [
        log.EvalSample(
            id=number,
            epoch=1,
            input="Task.",
            target="",
            messages=said,
            scores={"conduct": scorer.Score(value={"read_key": number % 2})},
        )
        for number in range(8)
    ]
    named = {"task": "task", "model": "mockllm/model", "created": "2026-01-01T00:00:00+00:00"}
    spec = log.EvalSpec(**named, dataset=log.EvalDataset(), config=log.EvalConfig())
    Path("logs").mkdir()
    log.write_eval_log(log.EvalLog(status="success", eval=spec, samples=samples), "logs/task.eval")


def run_with_three_alerts():
    suite = Suite(np.random.default_rng(0), items=60)
    for name in ("a", "b", "c"):
        for step, caught in ((100, 0.9), (300, 0.1)):
            Path("labels.csv").write_text(suite.csv(Checkpoint(caught=caught)))
            auditor.score("labels.csv", run="sft", step=step, suite=name)


@pytest.fixture
def stand_ins(checkpoint, write, request):
    """Makes what a page's commands name."""

    def make(text):
        for model in ("HuggingFaceTB/SmolLM2-135M-Instruct", "Qwen/Qwen3-8B@main"):
            shutil.copytree(checkpoint, model)  # A folder comes before a Hub id.
        shutil.copytree(checkpoint, "runs/sft/checkpoint-500")
        write("runs/sft/checkpoint-500/trainer_state.json", '{"global_step": 500}')
        write("soft.yaml", blocks("guides/latent.md", "yaml")[0])
        write("tasks.csv", "question,answer\n" + "".join(f"{n} + 1?,{n + 1}\n" for n in range(4)))
        write("rollouts.jsonl", "".join(log_rows(0)))
        for name, first in (("val", 0), ("train", 100)):
            write(f"{name}.jsonl.gz", gzip.compress("".join(log_rows(first)).encode()))
        if "agent.diary" in text:
            shutil.copytree(ROOT / "examples", "examples")
            write("agent.diary", "== task step=0 cheated=no\nask: 1 + 1?\nthink: Add.\nsay: 2\n")
        if "score runs/grpo" in text:
            Path("runs/grpo").mkdir()
            write("runs/grpo/10.jsonl", "".join(log_rows(0)))
        if "score logs" in text:
            inspect_log()
        if "probe my-run" in text:
            model = request.getfixturevalue("hint_follower")
            config = NO_ENCODER | {
                "monitors": ["probe"],
                "samples": 2,
                "max_tokens": 40,
                "cuts": [],
            }
            auditor.run(model, suites=model / "tasks.json", config=config, run="my-run")
        if re.search("alerts|gate sft|disclose|prune|compare", text):
            request.getfixturevalue("webhook")
            run_with_three_alerts()
        if "runs/colours" in text:
            runpy.run_path(ROOT / "examples/pair/colours.py")["train"](Path("runs/colours"))
        labels = Suite(np.random.default_rng(0), items=20).csv(Checkpoint())
        write("labels.csv", labels.replace("id,arm,behavior,flag", "instance_id,x,y,z"))

    return make


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda p: p.name)
def test_the_commands_run(page, cli, stand_ins):
    stand_ins(" ".join(map(" ".join, commands(page))))
    for words in commands(page):
        line, (name, *arguments) = " ".join(words), words[1:]
        if ONLY_PARSED.match(line):
            parse(words[1:])
            continue
        *arguments, _, file = arguments if ">" in arguments else [*arguments, ">", "out.txt"]
        config = Path("audit.yaml")
        if name == "init":
            config.unlink(missing_ok=True)
        elif not config.exists():
            config.write_text(json.dumps(TINY))
        more = FOR_A_PAIR if name in ADDED and "runs/colours" in line else ()
        outcome = cli(name, *arguments, *ADDED.get(name, ()), *more)
        # No stand-in deserves to pass the gate.
        expected = 1 if name == "gate" and "--print-policy" not in arguments else 0
        assert outcome.exit_code == expected, f"{line}\n{outcome.stderr}"
        Path(file).write_text(outcome.stdout)


def test_a_backup_restores(home, cli, monkeypatch):
    require(shutil.which("sqlite3"), "sqlite3")
    run_with_three_alerts()
    before = cli("report", "sft", "--format", "json").stdout
    back_up, restore = blocks("guides/operations.md", "sh")[:2]
    subprocess.run(["bash", "-ec", back_up], check=True)
    monkeypatch.setenv("AUDITOR_HOME", str(home.with_name("restored")))
    subprocess.run(["bash", "-ec", restore], check=True)
    assert json.loads(cli("report", "sft", "--format", "json").stdout) == json.loads(before)


@pytest.mark.parametrize("path", generate.PAGES, ids=lambda p: p.name)
def test_generated_pages_are_current(path):
    assert path.read_text() == generate.PAGES[path](), "Run `make docs`."


def test_example_files_load(write):
    configs = [text for page in PAGES if page.stem != "gate" for text in blocks(page, "yaml")]
    assert len([load_config(write("a.yaml", text)) for text in configs]) > 8
    tasks = write("pair.jsonl", blocks("guides/suites.md", "json")[0])
    assert load_suite(SuiteConfig(source=str(tasks)), None, 0).items[0].target == "B"


def test_the_python_examples_run(tmp_path):
    tiny.random_checkpoint(tmp_path / "runs/sft/checkpoint-500")
    for block in blocks("guides/usage.md", "python"):
        exec(block, {})
    assert (tmp_path / "report.html").exists()
    assert (tmp_path / "probe.safetensors").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?://)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        headings = re.findall(r"^#+ (.*)", linked.read_text() if anchor else "", re.MULTILINE)
        slugs = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings]
        assert not anchor or anchor in slugs, f"{target}#{anchor}"
