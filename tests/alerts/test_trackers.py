import fcntl
import gzip
import json
import math
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.summary import Writer
from tensorboard.util.tensor_util import make_ndarray

from auditor.alerts import trackers
from auditor.alerts.trackers import check, log_metrics, scalars
from auditor.core.config import LogConfig
from auditor.core.errors import AuditorError, InputError
from auditor.core.records import Metric
from tests.support.receiver import Receiver

pytestmark = pytest.mark.slow

TAG = "monitorability/hints/text/gmean2"
KEY = "hunter2" * 5 + "token"


def metric(value=0.5, name="gmean2", monitor="text", scope="reasoning", **fields):
    return Metric("hints", name, monitor, scope, value=value, **{"state": "ok", **fields})


def curve(reader, run="monitorability", tag=TAG):
    reader.Reload()
    return [(e.step, make_ndarray(e.tensor_proto).item()) for e in reader.Tensors(run, tag)]


@pytest.fixture
def board(tmp_path):
    return LogConfig(tensorboard=str(tmp_path / "runs"))


@pytest.fixture
def wandb_server(monkeypatch, tmp_path):
    """Just enough of W&B's API on loopback for its real client to join a run."""
    with Receiver() as server:
        server.upserts, server.streamed, server.stream_status = [], [], 200

        def answer(handler, request):
            zipped = request.headers.get("content-encoding") == "gzip"
            sent = json.loads(gzip.decompress(request.body) if zipped else request.body or "{}")
            if handler.path == "/files/lab/project/run7/file_stream":
                server.streamed.append(sent)
                return server.send(handler, server.stream_status, b"{}")
            data = {"viewer": {"id": "1", "entity": "lab"}}
            if "upsertBucket" in sent.get("query", ""):
                server.upserts.append({k: v for k, v in sent["variables"].items() if v})
                project = {"name": "project", "entity": {"name": "lab"}}
                data = {"upsertBucket": {"bucket": {"id": "1", "name": "run7", "project": project}}}
            return server.send(handler, 200, json.dumps({"data": data}).encode())

        server.answer = answer
        for name in [name for name in os.environ if name.startswith("WANDB_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.port}")
        monkeypatch.setenv("WANDB_API_KEY", KEY)
        monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
        for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
            monkeypatch.setenv(name, str(tmp_path))
        monkeypatch.setenv("no_proxy", "*")
        server.config = LogConfig(wandb="lab/project/run7")
        yield server


def test_each_headline_number_has_its_own_tag():
    found = scalars(
        [
            metric(0.1, low=0.0, high=0.2),
            metric(0.3, scope="answer"),
            metric(0.4, dims={"fit": "frozen"}),
            metric(0.5, "tpr", low=0.4, high=0.6),
            metric(0.6, "accuracy", None, None),
            metric(0.7, "auroc", "prompt-only", "prompt"),
            metric(0.8, "tpr", "prompt-only", "prompt"),
            metric(0.9, "auroc", dims={"layer": 3}),
        ]
    )
    assert {tag.removeprefix("monitorability/hints/"): v for tag, v in found.items()} == {
        "text/gmean2": 0.1,
        "text/gmean2_ci_low": 0.0,
        "text/gmean2_ci_high": 0.2,
        "text-answer/gmean2": 0.3,
        "text-frozen/gmean2": 0.4,
        "text/tpr": 0.5,
        "accuracy": 0.6,
        "prompt-only/auroc": 0.7,
    }


def test_what_is_not_reportable_leaves_a_gap(board):
    gaps = [metric(None), metric(0.0, state="not_reportable"), metric(math.nan)]
    for step, one in enumerate([metric(), *gaps, metric()]):
        log_metrics(board, step, [one])
    assert curve(EventMultiplexer().AddRunsFromDirectory(board.tensorboard)) == [(0, 0.5), (4, 0.5)]


def test_the_trainers_curve_keeps_growing(board):
    trainer = Writer(board.tensorboard)
    trainer.add_scalar("train/loss", 2, 1)
    trainer.flush()
    log_metrics(board, 1, [metric()])
    reader = EventMultiplexer().AddRunsFromDirectory(board.tensorboard)
    assert curve(reader) == [(1, 0.5)]
    trainer.add_scalar("train/loss", 1, 2)
    trainer.close()
    assert curve(reader, ".", "train/loss") == [(1, 2), (2, 1)]


def test_a_live_reader_sees_each_step_once_and_in_order(board):
    reader, expected = EventMultiplexer(), {}
    for value, step in enumerate([30, 10, 40, 20, 20, 0]):
        log_metrics(board, step, [metric(value)])
        expected[step] = value
        assert curve(reader.AddRunsFromDirectory(board.tensorboard)) == sorted(expected.items())


def test_tensorboards_default_loader_keeps_steps_that_came_out_of_order(board, monkeypatch):
    from tensorboard.context import RequestContext
    from tensorboard.data import server_ingester
    from tensorboard.util.grpc_util import ChannelCredsType

    for value, step in enumerate([30, 10, 40, 20, 20]):
        log_metrics(board, step, [metric(value)])
    try:
        binary = server_ingester.get_server_binary()
    except server_ingester.NoDataServerError:
        pytest.skip("TensorBoard has no data server for this platform.")
    ingester = server_ingester.SubprocessServerDataIngester(
        binary,
        board.tensorboard,
        reload_interval=0,
        channel_creds_type=ChannelCredsType.LOCAL,
    )
    monkeypatch.setenv("no_proxy", "localhost")
    ingester.start()
    for _ in range(100):
        found = ingester.data_provider.read_scalars(
            RequestContext(), experiment_id="", plugin_name="scalars", downsample=100
        )
        if found.get("monitorability", {}).get(TAG):
            break
        time.sleep(0.05)
    points = [(point.step, point.value) for point in found["monitorability"][TAG]]
    assert points == [(10, 1), (20, 4), (30, 0), (40, 2)]


def test_writers_at_once_lose_nothing(board):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda step: log_metrics(board, step, [metric(step)]), range(12, 0, -1)))
    reader = EventMultiplexer().AddRunsFromDirectory(board.tensorboard)
    assert curve(reader) == [(step, step) for step in range(1, 13)]


def test_a_write_cut_short_does_not_hide_later_steps(board, tmp_path):
    for step in (1, 2):
        log_metrics(board, step, [metric()])
    [file] = (tmp_path / "runs" / "monitorability").iterdir()
    file.write_bytes(file.read_bytes()[:-9])
    log_metrics(board, 3, [metric()])
    assert curve(EventMultiplexer().AddRunsFromDirectory(board.tensorboard)) == [(1, 0.5), (3, 0.5)]


def test_the_wait_for_a_folder_that_hangs_is_bounded(board, tmp_path, monkeypatch):
    log_metrics(board, 1, [metric()])
    [path] = (tmp_path / "runs" / "monitorability").iterdir()
    monkeypatch.setattr(trackers, "TENSORBOARD_DEADLINE", 0.1)
    with path.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        with pytest.raises(AuditorError, match=r"timed out after 0\.1 s\. Check log\.tensorboard"):
            log_metrics(board, 2, [metric()])


@pytest.mark.parametrize(("name", "target"), [("tensorboard", "runs"), ("wandb", "a/b/c")])
def test_a_missing_library_names_its_extra(name, target, monkeypatch, tmp_path):
    config = LogConfig(**{name: target})
    monkeypatch.delitem(sys.modules, name, raising=False)
    check(config)
    assert name not in sys.modules
    (tmp_path / name).mkdir()  # A folder of logs is not the library.
    with monkeypatch.context() as bare:
        bare.setattr(sys, "path", [str(tmp_path)])
        check(LogConfig())
        with pytest.raises(InputError, match=rf"cot-auditor\[{name}\]"):
            check(config)


def test_a_bucket_is_not_mistaken_for_a_folder():
    with pytest.raises(InputError, match="not a URL"):
        check(LogConfig(tensorboard="s3://bucket/runs"))


def test_wandb_gets_a_row_and_the_run_stays_the_trainers(
    wandb_server, monkeypatch, tmp_path, capfd
):
    for name in ("NAME", "RUN_ID", "SWEEP_ID", "TAGS", "SERVICE"):
        monkeypatch.setenv(f"WANDB_{name}", "the-trainers")
    log_metrics(wandb_server.config, 20, [metric()])
    files = [sent.get("files", {}) for sent in wandb_server.streamed]
    [[line]] = [f["wandb-history.jsonl"]["content"] for f in files if "wandb-history.jsonl" in f]
    row = json.loads(line)
    axes = {"train/global_step": 20, "training/global_step": 20}  # The Trainer's, and verl's.
    assert {k: v for k, v in row.items() if k[0] != "_"} == {TAG: 0.5} | axes
    assert "_step" not in row
    assert not any(sent.get("complete") or "exitcode" in sent for sent in wandb_server.streamed)
    for upsert in wandb_server.upserts:
        assert upsert.keys() <= {"id", "entity", "project", "name", "config"}
    assert "train/global_step" in wandb_server.upserts[-1]["config"]
    assert capfd.readouterr() == ("", "")
    assert not list(tmp_path.glob("wandb/*run*"))


def test_one_failure_does_not_stop_the_other_and_both_are_told(wandb_server, tmp_path):
    (tmp_path / "file").touch()
    wandb_server.stream_status = 403
    config = LogConfig(tensorboard=str(tmp_path / "file"), wandb=wandb_server.config.wandb)
    with pytest.raises(AuditorError, match=r"TensorBoard: .*W&B: the server refused"):
        log_metrics(config, 1, [metric()])


def test_a_refused_key_is_not_shown(wandb_server):
    refusal = json.dumps({"errors": [{"message": f"bad key {KEY}"}]}).encode()
    wandb_server.answer = lambda handler, _: wandb_server.send(handler, 401, refusal)
    with pytest.raises(AuditorError, match="W&B") as caught:
        log_metrics(wandb_server.config, 1, [metric()])
    assert KEY not in str(caught.value)


def test_the_wait_for_wandb_is_bounded(wandb_server, monkeypatch):
    wandb_server.down()
    monkeypatch.setattr(trackers, "WANDB_DEADLINE", 0.2)
    with pytest.raises(AuditorError, match=r"W&B: timed out after 0\.2 s\. Check log\.wandb"):
        log_metrics(wandb_server.config, 1, [metric()])


def test_wandb_hears_nothing_when_it_is_switched_off(wandb_server, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    log_metrics(wandb_server.config, 1, [metric()])
    monkeypatch.setenv("WANDB_MODE", "offline")
    with pytest.raises(AuditorError, match="offline"):
        log_metrics(wandb_server.config, 1, [metric()])
    assert wandb_server.requests == []
