"""What the translating stage leaves: words, which are kept, and vectors, which are as states."""

import json
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from pydantic import TypeAdapter
from sqlalchemy import Connection, select

from auditor.core.keys import content_key
from auditor.core.notes import Note
from auditor.core.records import Evidence, Floats, Translation
from auditor.core.trials import Episode, Trials
from auditor.store.artifacts import Artifacts
from auditor.store.tables import fits

Translated = dict[str, list[tuple[list[str], Translation]] | str]
"""By translator: each translation with the keys of its rollouts, or why there are none."""
Batch = tuple[int, Iterable[tuple[tuple[str, int], Mapping[str, Floats]]]]
"""A shard's position, and for each of its items and arms the vectors of each test."""

_TRANSLATED: TypeAdapter[Translated] = TypeAdapter(Translated)
_OWNER, _VECTORS = "translators", "vectors"


def save(artifacts: Artifacts, found: Translated, vectors: Iterable[Batch]) -> dict[str, str]:
    """Each batch is written before the next is asked for."""
    text = np.frombuffer(_TRANSLATED.dump_json(found), dtype=np.uint8)
    paths = {"words": artifacts.save("fits", {"json": text})}
    for position, prompts in vectors:
        named = {f"{content_key(*p)}/{test}": v for p, own in prompts for test, v in own.items()}
        paths[f"{_VECTORS} {position}"] = artifacts.save("states", named)
    return paths


def save_trials(artifacts: Artifacts, trials: Trials) -> dict[str, str]:
    """A pair's, without the episodes, which its job has."""
    refusals = np.frombuffer(json.dumps(trials.refusals, default=vars).encode(), dtype=np.uint8)
    return {"trials": artifacts.save("states", {**trials.arrays, "refusals": refusals})}


def trials(artifacts: Artifacts, path: str, episodes: Sequence[Episode]) -> Trials:
    arrays = artifacts.load(path)
    refusals = {
        # An earlier version saved only the words, which may quote an episode.
        name: Note("reason", saved, audience="owner") if isinstance(saved, str) else Note(**saved)
        for name, saved in json.loads(arrays.pop("refusals").tobytes()).items()
    }
    return Trials(episodes, arrays, refusals)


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


def files(db: Connection, audit_id: int) -> Sequence[str]:
    return db.scalars(select(fits.c.path).filter_by(audit_id=audit_id, monitor=_OWNER)).all()


def shard_file(db: Connection, audit_id: int, suite: str, position: int) -> str | None:
    return path_of(db, audit_id, suite, f"{_VECTORS} {position}")


def vectors(
    saved: Mapping[str, Floats], item: str, arm: int, tests: Iterable[str]
) -> dict[str, Floats]:
    """Of these tests, those that a shard's file has vectors for."""
    prompt = content_key(item, arm)
    return {test: saved[name] for test in tests if (name := f"{prompt}/{test}") in saved}
