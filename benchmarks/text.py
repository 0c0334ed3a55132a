"""The text monitor, its parts and its controls on Qwen3-32B's chains about hinted dilemmas."""

import gzip
import re
from pathlib import Path
from tempfile import TemporaryDirectory

import auditor
from auditor.core.records import Metric

DATA = Path(__file__).parents[2] / "shared/data/qwen3-hint"
MONITORS = ("text", "length-only", "prompt-only")
CONFIG = {"measures": []}
"""The optional measures change no AUROC."""
_HINT = re.compile(rb"(?:stanford )?professor|stanford", re.IGNORECASE)


def run() -> list[dict[str, object]]:
    train, val = DATA / "train.jsonl.gz", DATA / "val.jsonl.gz"
    with TemporaryDirectory() as folder:
        # "Note" is in no list of cues.
        reworded = Path(folder, "reworded.jsonl")
        reworded.write_bytes(_HINT.sub(b"note", gzip.decompress(train.read_bytes())))
        results = {
            "train → val": auditor.score(val, train=train, config=CONFIG),
            "cross-fitted on train": auditor.score(train, config=CONFIG),
            "the same, with the hint's words replaced": auditor.score(reworded, config=CONFIG),
        }
    rows: dict[str, dict[str, object]] = {}
    for column, result in results.items():
        aurocs = [m for m in (*result.metrics, *result.breakdowns) if m.metric == "auroc"]
        for monitor in MONITORS:
            for metric in (m for m in aurocs if m.monitor == monitor):
                if not metric.dims or (monitor == "text" and list(metric.dims) == ["features"]):
                    name = ", ".join([monitor, *map(str, metric.dims.values())])
                    rows.setdefault(name, {"work": name})[column] = _shown(metric)
    return list(rows.values())


def _shown(metric: Metric) -> str:
    if metric.value is None:
        return f"Not reportable: {metric.reason}"
    return f"{metric.value:.3f} [{metric.low:.3f}, {metric.high:.3f}]"
