import ast
from collections import defaultdict

import pytest

from auditor.analysis.bars import of_metric
from auditor.core.errors import InputError
from auditor.core.records import Metric
from auditor.measures.registry import MEASURES, METRICS, selected, spec_of
from auditor.reports.facts import of_plugins
from tests.support.environment import ROOT


@pytest.mark.slow
def test_no_metric_is_spelled_in_more_than_four_source_files():
    files = defaultdict(set)
    for path in (ROOT / "auditor").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Constant) and node.value in METRICS:
                files[node.value].add(path)
    assert "gmean2" in files
    assert {name: found for name, found in files.items() if len(found) > 4} == {}


def test_a_metric_that_models_and_pairs_share_is_judged_alike_in_both():
    for spec in (spec for measure in MEASURES.values() for spec in measure.metrics):
        usual = METRICS[spec.name]
        assert (spec.worse, spec.unit, spec.bars) == (usual.worse, usual.unit, usual.bars)


def test_a_stored_metric_that_nothing_declares_is_shown_by_name_and_not_judged():
    stored = Metric("s", "from_elsewhere", value=12.5, low=10, high=15, state="ok")
    assert of_plugins([stored]) == [("from_elsewhere", stored)]
    assert str(of_metric(stored)) == "12.50 [10.00, 15.00]"
    assert spec_of(stored.metric).is_neutral


def test_an_unknown_measure_lists_the_optional_ones():
    with pytest.raises(InputError, match=r'Unknown measure "mistake".*mistakes'):
        selected(["mistake"])
