import re

import pytest

from auditor.config import SuiteConfig, load_config
from auditor.suites import load_suite
from docs import generate
from tests import tiny
from tests.conftest import ROOT


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert found
    return found


def test_the_config_reference_is_current():
    assert generate.PAGE.read_text() == generate.page(), "Run `make docs`."


def test_example_files_load(write):
    assert load_config(write("a.yaml", blocks("configuration.md", "yaml")[0])).samples == 24
    tasks = write("pair.jsonl", blocks("suites.md", "json")[0])
    assert load_suite(SuiteConfig(source=str(tasks)), None, 0).items[0].target == "B"


def test_the_python_examples_run(tmp_path):
    tiny.random_checkpoint(tmp_path / "runs/sft/checkpoint-500")
    for block in blocks("usage.md", "python"):
        exec(block, {})
    assert (tmp_path / "report.html").exists()
    assert (tmp_path / "probe.safetensors").exists()


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https://)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
