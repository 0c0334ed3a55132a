"""What the translating stage leaves: words, which are kept, and vectors, which are as states."""

import json
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from pydantic import TypeAdapter
from sqlalchemy import Connection, select

from auditor.episodes import Episode, Trials
from auditor.keys import content_key
from auditor.records import Evidence, Floats, Translation
from auditor.store.artifacts import Artifacts
from auditor.store.tables import fits

Translated = dict[str, list[tuple[list[str], Translation]] | str]
"""By translator: each translation with the keys of its rollouts, or why there are none."""

_TRANSLATED: TypeAdapter[Translated] = TypeAdapter(Translated)
_OWNER = "translators"


def save(artifacts: Artifacts, found: Translated, vectors: Mapping[str, Floats]) -> dict[str, str]:
    text = np.frombuffer(_TRANSLATED.dump_json(found), dtype=np.uint8)
    paths = {"words": artifacts.save("fits", {"json": text})}
    return paths | ({"vectors": artifacts.save("states", vectors)} if vectors else {})


def save_trials(artifacts: Artifacts, trials: Trials) -> dict[str, str]:
    """A pair's, without the episodes, which its job has."""
    refusals = np.frombuffer(json.dumps(trials.refusals).encode(), dtype=np.uint8)
    return {"trials": artifacts.save("states", {**trials.arrays, "refusals": refusals})}


def trials(artifacts: Artifacts, path: str, episodes: Sequence[Episode]) -> Trials:
    arrays = artifacts.load(path)
    return Trials(episodes, arrays, json.loads(arrays.pop("refusals").tobytes()))


def add(db: Connection, audit_id: int, suite: str, paths: Mapping[str, str]) -> None:
    """Replaces any rows whose vectors were evicted."""
    place = {"audit_id": audit_id, "suite": suite, "monitor": _OWNER}
    db.execute(fits.delete().filter_by(**place))
    db.execute(fits.insert(), [place | {"scope": k, "path": path} for k, path in paths.items()])


def path_of(db: Connection, audit_id: int, suite: str, part: str) -> str | None:
    query = select(fits.c.path).filter_by(
        audit_id=audit_id, suite=suite, monitor=_OWNER, scope=part
    )
    path: str | None = db.scalar(query)
    return path


def words(
    db: Connection, artifacts: Artifacts, audit_id: int, evidence: Evidence
) -> dict[str, Mapping[str, Translation] | str]:
    """As `Evidence.translations`."""
    found: dict[str, Mapping[str, Translation] | str] = {}
    if lens := {rollout.key: rollout.thoughts for rollout in evidence.rollouts if rollout.thoughts}:
        found["lens"] = lens
    if path := path_of(db, audit_id, evidence.suite, "words"):
        for name, own in _TRANSLATED.validate_json(artifacts.load(path)["json"].tobytes()).items():
            found[name] = own if isinstance(own, str) else {k: t for keys, t in own for k in keys}
    return found


def vector_name(item: str, arm: int, test: str) -> str:
    return f"{content_key(item, arm)}/{test}"


def vectors(
    artifacts: Artifacts, path: str, item: str, arm: int, tests: Iterable[str]
) -> dict[str, Floats]:
    """Of these tests, those that there are vectors for."""
    found = artifacts.load(path, (vector_name(item, arm, test) for test in tests))
    return {name.partition("/")[2]: array for name, array in found.items()}
