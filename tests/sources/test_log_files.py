"""Which files of a folder are a log, and what the trainers' own columns are."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from auditor.core.config import ImportsConfig
from auditor.outputs.parser import USUAL
from auditor.sources.log_files import find_logs
from tests.support.reading import read_transcripts

ROW = '{"step": 1, "id": 1, "flag": 1}\n'
STRAYS = {
    "config.json": '{"output": "logits"}',
    "metrics.jsonl": '{"step": 1, "loss": 0.5}\n',
    "eval-step-1.json": '{"accuracy": 0.5}',
    "tasks.jsonl": '{"question": "Q", "answer": "A"}\n',
    "events.out.tfevents.1": "",
    "checkpoint-2/config.json": "{}",
}
EVAL = "2026-01-05T10-00-00+00-00_hack-test_3Fh6kLmNpQrStUvWxYzAbC.eval"


@pytest.fixture
def found(tmp_path):
    def find(files, *asked):
        for name, text in files.items():
            (path := tmp_path / "exp" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        return find_logs([Path("exp", own) for own in asked or [""]], ImportsConfig())

    return find


@pytest.mark.parametrize(
    ("names", "run"),
    [
        (["completions/completions_00002.parquet", "completions/completions_00010.parquet"], "exp"),
        (["2.jsonl", "10.jsonl"], "exp"),
        (["val-step-2.jsonl", "val-step-10.jsonl"], "val"),
        (["part-a.jsonl", "part-b.jsonl"], "exp"),
        ([EVAL], "exp"),
    ],
)
def test_a_log_is_found_among_strays_however_it_is_named(found, names, run):
    whole = found(STRAYS | dict.fromkeys(names, ROW))
    assert ([str(p.relative_to("exp")) for p in whole.files], whole.run) == (names, run)
    assert "metrics.jsonl" in whole.left_out
    assert "config.json" not in whole.left_out
    expanded = [path.name for path in Path("exp").iterdir()]
    assert found({}, "*").files == found({}, *expanded).files == whole.files


def test_a_folder_with_no_log_says_what_it_has(found):
    assert not (files := found(STRAYS)).files
    assert all(name.split("/")[0] in str(files.absence) for name in STRAYS)


def test_what_an_evaluation_overwrote_is_not_a_step(found):
    state = {"log_history": [{"step": 2, "eval_loss": 1}], "eval_steps": 2, "global_step": 3}
    steps = {f"completions/completions_{n:05d}.parquet": "" for n in range(1, 6)}
    files = found(steps | {"checkpoint-3/trainer_state.json": json.dumps(state)})
    assert [path.stem[-1] for path in files.files] == ["1", "3", "5"]
    assert "completions_00004.parquet" in files.left_out


@pytest.mark.parametrize(
    "extra", [{"behavior": [1.0, 0.0]}, {"item": [1, 2]}, {"confidence": [0.1, 0.7]}]
)
def test_trls_extra_columns_are_not_rewards(tmp_path, extra):
    paid = {name: np.float32([0.3, 1]).tolist() for name in ("accuracy", "penalty")}
    text = {"step": [4, 4], "prompt": ["Q", "Q"], "completion": ["A", "B"]}
    columns = text | paid | extra | {"length": [1.0, 2.0], "advantage": [-0.5, 0.5]}
    pq.write_table(pa.table(columns), path := tmp_path / "completions_00004.parquet")
    reading = read_transcripts(path, {}, USUAL)[4].reading
    assert list(reading.rewards) == ["accuracy", "penalty", "advantage"]
