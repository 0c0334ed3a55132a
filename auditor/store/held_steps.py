"""All of a step's transcripts, held in a file while an audit that keeps only a sample needs them.

A file, unlike deleted rows, gives its disk back at once. Losing one costs a reading of the log.
"""

import json
from collections.abc import Sequence
from pathlib import PurePath

import numpy as np

from auditor.core.records import Rollout
from auditor.store import Store
from auditor.store.rollouts import ROLLOUT

FOLDER = "steps"


def save(store: Store, audit_id: int, rollouts: Sequence[Rollout]) -> None:
    content = bytearray()
    for rollout in rollouts:
        content += json.dumps(ROLLOUT.dump_python(rollout, mode="json")).encode() + b"\n"
    store.artifacts.restore(path_of(audit_id), {"lines": np.frombuffer(content, np.uint8)})


def load(store: Store, audit_id: int) -> list[Rollout]:
    lines = store.artifacts.load(path_of(audit_id))["lines"].tobytes().splitlines()
    return [ROLLOUT.validate_python(json.loads(line)) for line in lines]


def delete(store: Store, audit_id: int) -> None:
    store.artifacts.delete(path_of(audit_id))


def owners(store: Store) -> list[int]:
    """The audits that have one. A file that is being written has another name."""
    names = (PurePath(path).stem.partition("-") for path in store.artifacts.files(FOLDER))
    return [int(number) for _, _, number in names if number.isdecimal()]


def path_of(audit_id: int) -> str:
    return f"{FOLDER}/audit-{audit_id}.safetensors"
