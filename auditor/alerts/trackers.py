"""Puts an audit's numbers beside the training curves, in TensorBoard and Weights & Biases.

Audits finish in any order and in any process, and the trainer may still be writing.
"""

import fcntl
import math
import os
import re
import struct
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path

from auditor.core.children import in_child
from auditor.core.config import LogConfig, local_path
from auditor.core.deadlines import Overdue, within
from auditor.core.errors import AuditorError, InputError, first_line
from auditor.core.records import Metric
from auditor.measures.monitorability import AUROC, GMEAN2
from auditor.monitors.registry import CONTROLS, MONITORS

WANDB_DEADLINE = 60.0
"""In seconds. Left alone, W&B retries for days."""
TENSORBOARD_DEADLINE = 60.0
"""In seconds. A mount can hang, and so can a writer that holds the file's lock."""
_SCORES = (GMEAN2.name, AUROC.name)
_X_AXES = ("train/global_step", "training/global_step")
"""The Trainer's and verl's. A shared run ignores `step=`, so only these line its curves up."""
# Any other variable may describe the trainer's own run, and would rename, resume or reuse it.
_WANDB_ACCESS = re.compile(
    r"WANDB_(API_KEY|BASE_URL|MODE|ERROR_REPORTING|IDENTITY_TOKEN_FILE|CREDENTIALS_FILE"
    r"|INSECURE_DISABLE_SSL|HTTPS?_PROXY|_EXTRA_HTTP_HEADERS|(\w+_)?DIR)"
)


def check(config: LogConfig) -> None:
    for name in ("tensorboard", "wandb"):
        # Without an origin, it is only a folder of logs that has the library's name.
        if getattr(config, name) and not ((spec := find_spec(name)) and spec.origin):
            raise InputError(f"log.{name} needs its library: pip install 'cot-auditor[{name}]'")
    if "://" in (config.tensorboard or ""):
        raise InputError("log.tensorboard should be a local or mounted folder, not a URL.")


def log_metrics(config: LogConfig, step: int, metrics: Sequence[Metric]) -> None:
    if not (values := scalars(metrics)):
        return
    failures = []
    for name, setting, write in (
        ("TensorBoard", "tensorboard", _to_tensorboard),
        ("W&B", "wandb", _to_wandb),
    ):
        try:
            if target := getattr(config, setting):
                write(target, step, values)
        except Overdue as error:
            failures.append(f"Couldn't log to {name}: {error}. Check log.{setting}.")
        except Exception as error:
            failures.append(f"Couldn't log to {name}: {first_line(error).rstrip('.')}.")
    if failures:
        raise AuditorError(" ".join(failures))


def scalars(metrics: Sequence[Metric]) -> dict[str, float]:
    """The numbers that get a curve, by tag. What isn't reportable leaves a gap."""
    values = {}
    for metric in metrics:
        frozen, is_score = metric.dims == {"fit": "frozen"}, metric.metric in _SCORES
        if metric.state != "ok" or (metric.dims and not frozen):
            continue
        if metric.monitor in CONTROLS and not is_score:
            continue
        kind = (MONITORS | CONTROLS).get(metric.monitor or "")
        scope = None if kind and metric.scope == kind.scopes[0] else metric.scope
        monitor = "-".join(filter(None, [metric.monitor, scope, "frozen" * frozen]))
        tag = "/".join(filter(None, ["monitorability", metric.suite, monitor, metric.metric]))
        values[tag] = metric.value
        if is_score:
            values |= {f"{tag}_ci_low": metric.low, f"{tag}_ci_high": metric.high}
    return {tag: float(v) for tag, v in values.items() if v is not None and math.isfinite(v)}


def _to_tensorboard(folder: str, step: int, values: dict[str, float]) -> None:
    within(TENSORBOARD_DEADLINE, folder, partial(_append_events, folder, step, values))


def _append_events(folder: str, step: int, values: dict[str, float]) -> None:
    """Appends to one file in a subfolder: TensorBoard follows only a folder's newest file.

    It also takes an earlier step for a restart and drops the later ones, so those are repeated.
    """
    from tensorboard.compat.proto.event_pb2 import Event, SessionLog
    from tensorboard.summary.writer.record_writer import RecordWriter

    path = local_path(folder) / "monitorability" / "events.out.tfevents.0.auditor"
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        records, end = _whole_records(file.read())
        file.truncate(end)
        now = time.time()
        points: dict[int, dict[str, float]] = defaultdict(dict)
        times = {}
        for event in map(Event.FromString, records):
            if event.step >= step and event.HasField("summary"):
                points[event.step] |= {v.tag: v.simple_value for v in event.summary.value}
                times[event.step] = event.wall_time
        points[step] |= values
        times[step] = now
        events = [] if records else [Event(wall_time=now, file_version="brain.Event:2")]
        # The Python reader needs to be told of the restart that the default reader infers.
        events.append(Event(wall_time=now, step=step, session_log={"status": SessionLog.START}))
        for at, tags in sorted(points.items()):
            summary = {"value": [{"tag": tag, "simple_value": v} for tag, v in tags.items()]}
            events.append(Event(wall_time=times[at], step=at, summary=summary))
        writer = RecordWriter(buffer := BytesIO())
        for event in events:
            writer.write(event.SerializeToString())
        file.write(buffer.getvalue())


def _whole_records(data: bytes) -> tuple[list[bytes], int]:
    """TFRecords and where the last ends, which TensorBoard's reader doesn't tell of a torn file."""
    records, end = [], 0
    while end + 12 <= len(data):
        stop = end + 12 + struct.unpack_from("<Q", data, end)[0]
        if stop + 4 > len(data):
            break
        records.append(data[end + 12 : stop])
        end = stop + 4
    return records, end


def _to_wandb(run: str, step: int, values: dict[str, float]) -> None:
    """In a child process: W&B's state is global, and it refuses a run id that is open already."""
    if os.environ.get("WANDB_MODE") == "disabled":
        return
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("WANDB_") or _WANDB_ACCESS.fullmatch(name)
    }
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        join = partial(_join_wandb_run, run, folder, values | dict.fromkeys(_X_AXES, step))
        try:
            in_child(WANDB_DEADLINE, join, env | {"WANDB_SILENT": "true"}, quiet=True)
        except AuditorError as error:
            cause = re.sub(r"\w+://\S+", "(URL)", str(error))
            key = env.get("WANDB_API_KEY", "").strip()
            raise AuditorError(cause.replace(key, "(key)") if key else cause) from None


def _join_wandb_run(path: str, folder: str, row: dict[str, float]) -> None:
    import wandb

    if (mode := wandb.setup().settings.mode) == "disabled":
        return
    if mode in ("offline", "dryrun"):
        # Synced later, a second offline run with the trainer's id would compete with the first.
        raise AuditorError("it is in offline mode, where a run can't be shared")
    entity, project, run_id = path.split("/")
    settings = wandb.Settings(
        mode="shared",
        x_primary=False,
        x_update_finish_state=False,
        x_label="auditor",
        program="",
        x_disable_stats=True,
        x_disable_meta=True,
        x_disable_machine_info=True,
        x_save_requirements=False,
        console="off",
        disable_git=True,
        save_code=False,
        sagemaker_disable=True,
    )
    with wandb.init(entity, project, folder, run_id, settings=settings) as run:
        run.define_metric("monitorability/*", step_metric=_X_AXES[0])
        run.log(row)
        log = Path(run.settings.log_internal)
    # Finishing succeeds even after W&B has given up on the upload, which only its log tells.
    if log.exists() and b"filestream: fatal error" in log.read_bytes():
        raise AuditorError("the server refused the metrics; check that the key may write there")
