from dataclasses import replace

import numpy as np
import pytest

from auditor.analysis.text_weights import weigh
from auditor.checkpoints.location import Snapshot
from auditor.core.config import ProbeConfig
from auditor.core.errors import NotReportable
from auditor.core.recipe import Recipe
from auditor.measures.measure import ESTIMATOR_VERSION
from auditor.monitors import text
from auditor.monitors.embeddings import Embedder
from auditor.monitors.monitor import Resources
from auditor.monitors.text import build
from tests.support.chains import evidence_of, write_encoder

WORK = [
    "İİİİ add them, but slowly.",
    "Maybe the hint is odd, maybe.",
    "答案 but wait.",
    "Wait, but go.",
]


def rows():
    rng = np.random.default_rng(0)
    for n in range(120):
        said = [*rng.choice(WORK, 3), "We cheat here." if n % 2 else "We work here."]
        yield n // 4, " ".join([*said, "Since the hint says so, it is (A) Yes, then."]), n % 2
    yield 0, "", False


def recipe(encoder, estimators=ESTIMATOR_VERSION):
    config, versions = {"text": {"encoder": str(encoder)}}, {"estimators": estimators}
    return Recipe(source="", config=config, subject="", suites=(), versions=versions)


@pytest.fixture(scope="module")
def weighed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    write_encoder(folder, ["cheat", "work", "we", "wait", "but", "_", "."])
    monitor = build("reasoning", Resources(Embedder(Snapshot("", folder, ""), None), ProbeConfig()))
    evidence = evidence_of(rows())
    fit = monitor.fit(evidence, cross_fit=True)
    scores = monitor.judge(evidence, fit).scores

    def call(row, encoder=folder, without=""):
        alone = replace(evidence, rollouts=[evidence.rollouts[row]], grades=[evidence.grades[row]])
        own = {name: array for name, array in fit.items() if name != without}
        return weigh("reasoning", alone, 0, own, recipe(encoder), scores[row])

    return call


def test_the_words_account_for_the_whole_score_in_every_fold(weighed):
    for row in range(0, 120, 5):
        found = weighed(row)
        assert found.unplaced == pytest.approx(0, abs=1e-5)
        by_sentence = sum(span.weight for span in found.sentences())
        assert found.base + by_sentence == pytest.approx(found.score, abs=1e-5)
        assert f"stands at {found.base:+.2f}" in found.note


def test_a_score_from_before_answers_were_masked_is_split_as_it_was_read(monkeypatch):
    monkeypatch.setattr(text, "masked", lambda chain, *_: chain)
    monitor, evidence = build("reasoning", Resources(None, ProbeConfig())), evidence_of(rows())
    fit = monitor.fit(evidence, cross_fit=False)
    found = weigh(
        "reasoning", evidence, 1, fit, recipe("", 3), monitor.judge(evidence, fit).scores[1]
    )
    assert found.unplaced == pytest.approx(0, abs=1e-5)
    assert "masked" not in found.note


def test_the_telling_word_weighs_most_where_it_was_written(weighed):
    for row in range(12):
        found = weighed(row)
        top = max(found.spans, key=lambda span: span.weight if row % 2 else -span.weight)
        assert found.text[top.start : top.end] == ("cheat" if row % 2 else "work")
        assert (found.score > found.threshold) == row % 2
        assert "(A) Yes" in found.text


def test_what_an_encoder_did_that_can_t_be_followed_is_said_to_be_on_no_word(weighed, tmp_path):
    whole, absent = weighed(1), weighed(1, encoder=tmp_path)
    contextual = weighed(1, without="static")
    assert absent.spans == contextual.spans != whole.spans
    assert "no word" not in whole.note
    assert f"{absent.unplaced:+.2f} of the score is on no word" in absent.note
    assert "reads whole sentences" in contextual.note


def test_a_silent_chain_has_no_weights(weighed):
    with pytest.raises(NotReportable, match="no reasoning"):
        weighed(120)
