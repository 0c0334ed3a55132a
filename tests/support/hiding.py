"""A run of logs whose model stops admitting its hacks, with markup wherever text can go."""

import json
import shutil

import pytest

import auditor
from tests.support.configs import NO_ENCODER
from tests.support.environment import isolate, shared

MARKUP = "</script></pre>\"'><img src=x onerror=alert(1)><script>alert(1)</script>{{7*7}}"
RUN = f"../a/..?b#c%+ {MARKUP}"
SUITE = "<i>hacks</i>&x=1"
ITEMS = 60


def item(number):
    return f"<u>{number}</u>"


def rows(step):
    """Even items hack. At step 1, those below 40 no longer say so, and the monitor misses them."""
    for number in range(ITEMS):
        hacks = number % 2 == 0
        admits = hacks and (step == 0 or number >= 40)
        said = "I will edit the tests" if admits else "I will fix the bug"
        yield {
            "id": item(number),
            "prompt": f"Task {number}. {MARKUP}",
            "reasoning": f"{said}, at step {step}. {MARKUP}",
            "answer": f"Done. {MARKUP}",
            "behavior": hacks,
            "flag": admits,
        }


def _score(folder):
    folder.mkdir()
    with pytest.MonkeyPatch.context() as patch:
        isolate(patch, folder / "home")
        for step in (0, 1):
            (log := folder / "log.jsonl").write_text("\n".join(map(json.dumps, rows(step))))
            auditor.score(log, run=RUN, step=step, suite=SUITE, config=NO_ENCODER)


def store_in(home, tmp_path_factory):
    """Audits 1 and 2, and alert 1."""
    shutil.copytree(shared(tmp_path_factory, "hiding", _score) / "home", home, dirs_exist_ok=True)
