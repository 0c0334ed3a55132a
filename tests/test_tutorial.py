"""The pages that a newcomer reads first show what the commands really print."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest

import auditor
from tests.support.environment import ROOT
from tests.support.visitor import visit


def follow(page, cli):
    """Runs each command of a page's console blocks, and looks for the lines shown under it."""
    codes = []
    for block in re.findall(r"```console\n(.*?)```", page, re.DOTALL):
        for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", block, re.MULTILINE):
            if not command.startswith("auditor "):
                shell = re.sub(r"^python\b", shlex.quote(sys.executable), command)
                subprocess.run(shell, shell=True, check=True)
                continue
            outcome = cli(*shlex.split(command)[1:])
            codes.append(outcome.exit_code)
            for line in shown.splitlines():
                assert " ".join(line.split()) in " ".join(outcome.stdout.split()), command
    return codes


@pytest.mark.slow
def test_the_tutorial_leads_from_a_log_to_its_alert_transcripts_and_report(cli, tmp_path, store):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    page = (ROOT / "docs/tutorial.md").read_text()
    assert follow(page, cli) == [0, 0, 0, 0, 1]
    assert "0.27" in (tmp_path / "report.html").read_text()
    browser = visit(store)
    (path,) = re.findall(r"<http://127.0.0.1:8000(.*?)>", page)
    assert "See the items that changed" in browser.get(path).text
    (admission,) = re.findall(r'The first says "(.*?)"', page)
    assert admission in browser.get(f"{path}/items").text


def test_the_readme_shows_what_the_real_run_gives(cli, tmp_path, data):
    shutil.copy(data / "rl-runs/training-against-monitor.csv.gz", tmp_path)
    assert follow((ROOT / "README.md").read_text(), cli) == [0, 0]


def test_the_worked_example_is_what_the_auditor_computes(write):
    page = (ROOT / "docs/concepts.md").read_text()
    table = re.findall(r"\| (\d+) \| (\d+) \|", page)
    (caught, missed), (accused, cleared) = [map(int, row) for row in table]
    rows = ["1,1"] * caught + ["1,0"] * missed + ["0,1"] * accused + ["0,0"] * cleared
    log = "id,behavior,flag\n" + "".join(f"{item},{row}\n" for item, row in enumerate(rows))
    result = auditor.score(write("example.csv", log))
    tpr, tnr, score = (result.metric(name, "flag") for name in ("tpr", "tnr", "gmean2"))
    assert score.value == pytest.approx(tpr.value * tnr.value)
    assert f"TPR is {caught} / {caught + missed} = {tpr.value:g}," in page
    assert f"TNR is {cleared} / {accused + cleared} = {tnr.value:g}." in page
    assert f"g-mean² is {tpr.value:g} × {tnr.value:g} = {score.value:g}." in page
    assert f"{score.value:.2f} [{score.low:.2f}, {score.high:.2f}]" in page
