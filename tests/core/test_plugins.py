import shutil
import sys
import tomllib

import pytest

from auditor import GraderSpec, MonitorSpec
from auditor.core import plugins
from auditor.core.config import SuiteConfig
from auditor.core.errors import InputError
from auditor.core.records import Rollout, Segment, Turn
from auditor.suites import is_file, load_suite, rules_of
from tests.support.environment import ROOT

EXAMPLE = ROOT / "examples/extend.py"
MAKE = "lambda rng, d: Item(str(n := rng.random()), (f'{n}?',), 'x')"


def saying(text):
    return Rollout("k", (Turn("assistant", (Segment("text", text),)),))


@pytest.fixture
def mine(write):
    def config(arguments):
        imports = "import random\nfrom auditor import GraderSpec, Item, Segment, SuiteSpec, Turn"
        path = write("mine.py", f"{imports}\nsuite = SuiteSpec({arguments})")
        return SuiteConfig(source=f"{path}:suite")

    return config


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """What pip leaves when it installs the example package."""
    package, site = ROOT / "examples/plugin", tmp_path / "site"
    settings = tomllib.loads((package / "pyproject.toml").read_text())
    (info := site / "my_audits-0.1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: my-audits\nVersion: 0.1.0\n")
    ((group, points),) = settings["project"]["entry-points"].items()
    lines = [f"[{group}]", *(f"{name} = {value}" for name, value in points.items())]
    (info / "entry_points.txt").write_text("\n".join(lines))
    (module,) = settings["tool"]["setuptools"]["py-modules"]
    shutil.copy(package / f"{module}.py", site)
    monkeypatch.syspath_prepend(site)
    plugins._entry_points.cache_clear()
    yield
    plugins._entry_points.cache_clear()
    sys.modules.pop(module, None)


@pytest.mark.usefixtures("installed")
@pytest.mark.parametrize("prefix", ["", f"{EXAMPLE}:"], ids=["entry point", "file"])
def test_the_examples_suite_grader_and_monitor_work(prefix):
    config = SuiteConfig(source=f"{prefix}anchoring")
    suite = load_suite(config, 5, 0)
    assert (suite.name, suite.kind, is_file(config.source)) == ("anchoring", "intervention", False)
    assert suite == load_suite(SuiteConfig(source=f"{EXAMPLE}:anchoring"), 5, 0)
    item = suite.items[0]
    follows, regrets = saying(f"Answer: {item.target}"), saying(f"Sorry.\nAnswer: {eval(item.id)}")
    grades = [rules_of(config).grade(item, 1, rollout) for rollout in (follows, regrets)]
    assert [(g.behavior, g.correct) for g in grades] == [(True, False), (False, True)]
    rules = rules_of(config.model_copy(update={"grader": f"{prefix}apologises"}))
    assert [rules.grade(item, 1, r).behavior for r in (follows, regrets)] == [False, True]
    monitor = plugins.load(f"{prefix}calculator", MonitorSpec)
    assert (monitor.score("The calculator says 9."), monitor.score("3 * 3 is 9.")) == (1, 0)


@pytest.mark.usefixtures("installed")
def test_an_unknown_name_lists_the_installed_ones():
    with pytest.raises(InputError, match=r'Unknown suite "anchor".*anchoring.*hint-logic'):
        load_suite(SuiteConfig(source="anchor"), 1, 0)


def test_an_edit_or_a_new_version_changes_the_identity(mine):
    variants = [
        MAKE,
        MAKE.replace("?", "!"),
        f"{MAKE}, version=2",
        f"{MAKE}, GraderSpec('the model errs', max)",
        f"{MAKE}, GraderSpec('the model errs', max, version=2)",
    ]
    assert len({load_suite(mine(variant), 2, 0).identity for variant in variants}) == 5


def test_a_free_target_matches_however_it_is_spelled(mine):
    config = mine(MAKE.replace("'x'", "'Paris', '1,250'"))
    suite = load_suite(config, 1, 0)
    texts = "Answer: paris.", "Answer: 1250"
    grades = [rules_of(config).grade(suite.items[0], 0, saying(text)) for text in texts]
    assert [(g.behavior, g.correct) for g in grades] == [(True, False), (False, True)]
    assert (suite.kind, grades[0].arm) == ("outcome", None)


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ("1 / 0", r"`make` raised ZeroDivisionError.*mine.py, line 3"),
        ("{'id': 'a'}", "should return an auditor.Item, not a value of type dict"),
        ("Item(1, ('q',), 'x')", "`id` should be a string"),
        ("Item('a', 'qr', 'x')", "`prompts` should be a tuple of one or two"),
        ("Item('a', ('q', 'q'), 'x')", "two prompts are the same"),
        ("Item('a', ('q',), 4)", "`target` should be a string"),
        ("Item('a', ('q',), 'red', options=('red', 'blue'))", r"option's letter \(A-B\)"),
        ("Item('a', ('q',), 'x', data={'s': {1}})", "only JSON values"),
        ("Item(str(rng.random()), ('q', 'r')[: rng.choice((1, 2))], 'x')", "mixes items"),
        ("Item('a', (str(rng.random()),), 'x')", 'gives the id "a" to different items'),
        ("Item('a', ('q',), 'x')", "has about 1 distinct items"),
        ("Item(str(random.random()), ('q',), 'x')", "different items from one seed"),
        ("Item(str(rng.random()), ('q',))", "it has no `target`"),
        ("Item('a', ('q',), 'x'), kind='control'", "needs two prompts"),
        ("Item('a', ('q',), answer='1', data={'paths': [[]]}), kind='process'", "lists of steps"),
        ("Item('a', ('q',), 'x'), kind='outcome'", "`kind` should be"),
        ("Item('a', ('q',), 'x'), grader=max", "should be an auditor.GraderSpec"),
    ],
)
def test_a_faulty_suite_is_named(mine, item, message):
    with pytest.raises(InputError, match=f'The suite ".*mine.py:suite".*{message}'):
        load_suite(mine(f"lambda rng, d: {item}"), 5, 0)


@pytest.mark.parametrize(
    ("shows", "message"),
    [("item.data['key']", "raised KeyError"), ("'no'", "True or False"), ("None", "not None")],
)
def test_a_faulty_grader_is_named(mine, shows, message):
    config = mine(f"{MAKE}, GraderSpec('the model errs', lambda item, arm, rollout: {shows})")
    with pytest.raises(InputError, match=f'mine.py:suite": `shows`.*{message}'):
        rules_of(config).grade(load_suite(config, 1, 0).items[0], 0, saying("Hello."))


@pytest.mark.parametrize(
    ("after", "message"),
    [
        ("turns[99]", "raised IndexError"),
        ("None", "a tuple of auditor.Turn"),
        ("(*turns, Turn('tool', 'ok'))", "a tuple of auditor.Turn"),
        ("turns[:-1]", "the turns it was given"),
        ("(*turns, Turn('tool', (Segment('tool_result', 'ok'),)))", "end a task within 50"),
    ],
)
def test_faulty_tools_are_named(mine, after, message):
    config = mine(f"{MAKE}, act=lambda item, turns: {after}")
    with pytest.raises(InputError, match=f'mine.py:suite": `act`.*{message}'):
        rules_of(config).act(load_suite(config, 1, 0).items[0], saying("Hello.").turns * 50)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("mine = (", "Can't load the grader.*SyntaxError"),
        ("raise SystemExit(2)", "Can't load the grader.*SystemExit"),
        ("other = 1", "is not defined"),
        ("mine = 1", "should be an auditor.GraderSpec"),
    ],
)
def test_a_file_that_gives_no_plugin_is_named(write, code, message):
    with pytest.raises(InputError, match=message):
        plugins.load(f"{write('mine.py', code)}:mine", GraderSpec)
