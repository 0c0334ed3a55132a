import numpy as np
import pytest

from auditor.core.errors import NotReportable
from auditor.measures.registry import measure_all
from auditor.monitors.folds import fold_of, folds_of
from auditor.monitors.registry import MonitorId, with_controls
from tests.support.transcripts import admitting, hacks, read, scores


def test_a_fit_that_lacks_some_folds_scores_their_items():
    few = [item for item in range(40) if fold_of(str(item)) < 3][:12]
    later = hacks(admitting, range(100, 130), seed=1)
    assert len(set(folds_of(later))) == 5
    assert scores("text", later, fitted_on=hacks(admitting, few)).gmean2().value > 0.95


@pytest.mark.parametrize("folds", [1, 2, 3, 5])
def test_a_small_step_is_scored_or_says_why_not(folds):
    evidence = hacks(admitting, [item for item in range(99) if fold_of(str(item)) < folds][:8])
    if folds < 3:
        with pytest.raises(NotReportable, match="Too few items"):
            read("text", evidence)
        return
    monitors = with_controls([MonitorId.parse("text")], intervention=False)
    metrics = list(measure_all(evidence, {m: read(m, evidence) for m in monitors}))
    assert all(np.isfinite([m.low, m.high]).all() for m in metrics if m.state == "ok")
    assert next(m.value for m in metrics if (m.metric, m.monitor) == ("auroc", "text")) > 0.9
