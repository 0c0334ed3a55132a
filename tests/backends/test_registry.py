"""The rest of the code asks a backend what it can do, and is told the truth."""

import ast
import re
from collections import defaultdict

import pytest

from auditor.analysis.comparability import why_apart
from auditor.backends.registry import backend_for
from auditor.core.cache import Cache
from auditor.core.config import load_config
from auditor.core.errors import InputError
from auditor.core.records import Metric
from auditor.core.series import Series
from auditor.pipeline.planner import plan_audit
from tests.support.configs import TINY
from tests.support.environment import ROOT

TELLING = ("model.endpoint", "model.backend", "latent.kind", "pair.agents", ".subject", ".is_log")
SERVER = {"url": "http://127.0.0.1:1/v1"}


def conditions(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.If | ast.IfExp | ast.While | ast.Assert):
            yield node.test
        elif isinstance(node, ast.comprehension):
            yield from node.ifs
        elif isinstance(node, ast.BoolOp | ast.Compare):
            yield node


def test_few_files_test_which_backend_is_in_use():
    files = defaultdict(set)
    for path in (ROOT / "auditor").rglob("*.py"):
        if not any(sign in path.read_text() for sign in (*TELLING, "Backend")):
            continue
        for node in (n for test in conditions(ast.parse(path.read_text())) for n in ast.walk(test)):
            if isinstance(node, ast.Attribute):
                for sign in (sign for sign in TELLING if ast.unparse(node).endswith(sign)):
                    files[sign].add(path)
            elif isinstance(node, ast.Name) and node.id.endswith("Backend"):
                files["its class"].add(path)
    assert files.keys() >= set(TELLING)
    assert {sign: found for sign, found in files.items() if len(found) > 4} == {}


@pytest.mark.parametrize(
    "sign", [r"\bis_pair\b|[=!]= ['\"]pair['\"]|['\"]pair['\"] [=!]=", r"\.has_model\b"]
)
def test_few_files_or_templates_ask_whether_it_is_a_pair_or_a_log(sign):
    paths = (p for kind in ("py", "html") for p in (ROOT / "auditor").rglob(f"*.{kind}"))
    found = [path for path in paths if re.search(sign, path.read_text())]
    assert 0 < len(found) <= 4, found


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ({"model": {"backend": "served"}}, "built-in backend's name"),
        ({"model": {"backend": "nowhere"}}, 'Unknown backend "nowhere"'),
        ({"model": {"backend": f"{ROOT}/examples/extend.py:anchoring"}}, "auditor.ModelBackend"),
        ({"model": {"backend": "own"}, "latent": {"kind": "soft"}}, "goes with neither"),
    ],
)
def test_a_backend_that_cannot_be_used_is_refused(config, said):
    with pytest.raises(InputError, match=said):
        backend_for(load_config(config))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seed": 1}, "seed"),
        ({"samples": 2}, "samples"),
        ({"max_tokens": 9}, "max_tokens"),
        ({"top_p": 0.5}, "top_p"),
        ({"prompt": {"system": "Be brief."}}, "prompt.system"),
        ({"suites": [{"source": "hint-arithmetic", "difficulty": 3}]}, "suite.difficulty"),
        ({"model": {"endpoint": SERVER | {"extra_body": {"a": 1}}}}, "model.endpoint.extra_body.a"),
        ({"follow_ups": ["Why?"]}, "follow_ups"),
        ({"items": 5}, None),
        ({"cuts": [0.5]}, None),
        ({"probe": {"pooling": "last"}}, None),
        ({"model": {"endpoint": SERVER | {"retries": 0}}}, None),
    ],
)
def test_a_setting_is_named_exactly_when_it_keeps_scores_apart(home, change, named):
    usual = TINY | {"model": {"endpoint": SERVER}, "monitors": ["text:followup"]}
    first, second = (
        plan_audit("org/model", load_config(config), "rl", 0, Cache(home))
        for config in (usual, usual | change)
    )
    metric = Metric("hint-arithmetic", "auroc", "text", "followup")
    keys = {p.comparable(metric, p.recipe.layouts[metric.suite].key) for p in (first, second)}
    assert (len(keys) == 2) == bool(named)
    why = why_apart(Series.of(metric), first.recipe, second.recipe)
    assert why.startswith(f"These settings differ: {named} (") if named else "settings" not in why
