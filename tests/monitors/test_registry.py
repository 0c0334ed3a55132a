import pkgutil

import pytest

from auditor.monitors.registry import BUILT_IN, MonitorId, label


@pytest.mark.parametrize("name", BUILT_IN)
def test_each_built_in_spec_names_a_function(name):
    assert callable(pkgutil.resolve_name(BUILT_IN[name].build or BUILT_IN[name].read))


@pytest.mark.parametrize(
    ("name", "scope"), [("lens", "thoughts"), ("belief", "message"), ("random", "message")]
)
def test_a_translator_is_keyed_like_a_monitor_though_it_has_no_spec(name, scope):
    translator = MonitorId(name, scope)
    assert not translator.needs_judge(["text"])
    assert not translator.is_trained
    assert label(name, scope) == name
