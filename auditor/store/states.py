"""Rollouts' hidden states: the files that hold them, and the rows that say which file."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import asdict, fields
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, select

from auditor.core.errors import MissingArtifact
from auditor.core.halves import Halves
from auditor.core.keys import content_key
from auditor.core.recipe import Recipe
from auditor.core.records import Floats, Kept, States
from auditor.monitors.registry import SHARES
from auditor.store.artifacts import Artifacts
from auditor.store.database import insert_new
from auditor.store.places import Bucket
from auditor.store.rollouts import with_keys
from auditor.store.tables import grades, states

FREED = (
    "This step's hidden states were freed, and could not be made again from its weights. Put the "
    "checkpoint back, and set the baseline again."
)
_RICHER: dict[Kept, tuple[Kept | None, ...]] = {
    "all": (None,),
    "quarters": ("all", None),
    "mean": ("quarters", "all", None),
    "last": ("all", None),
}
"""The other forms that hold all that each one does. None is an earlier version's, in float32."""


class StateFile:
    """Shrinks each rollout's states as they come, so that few are ever held whole."""

    def __init__(self, kept: Kept) -> None:
        self.keys: list[str] = []
        self._kept = kept
        self._arrays: dict[str, NDArray[Any]] = {}
        self._prompts: dict[Hashable, int] = {}

    def add(self, key: str, prompt: Hashable, own: States) -> None:
        """A prompt's samples share its last state and, as thinking draws nothing, its thoughts."""
        if prompt not in self._prompts:
            number = self._prompts[prompt] = len(self._prompts)
            self._put(f"prompt {number}", own.prompt)
            if own.thoughts is not None:  # Whole, since they are fed back to the model.
                self._arrays[f"thoughts {number}"] = own.thoughts
        sums, counts = own.sums[own.counts > 0], own.counts[own.counts > 0]
        if self._kept != "all" and len(counts):
            shares = SHARES[:-1] if self._kept == "quarters" else (0.0,)
            starts = np.unique([own.chunks_within(share) for share in shares])
            sums, counts = np.add.reduceat(sums, starts), np.add.reduceat(counts, starts)
        if self._kept != "last":
            self._put(f"{key}/means", np.divide(sums, counts[:, None, None], dtype=np.float32))
        if self._kept in ("all", "last"):
            self._put(f"{key}/last", own.last)
        self._arrays[f"{key}/index"] = np.array([self._prompts[prompt], *counts], dtype=np.int32)
        self.keys.append(key)

    def save(self, artifacts: Artifacts, recipe: Recipe) -> Callable[[Connection], None]:
        """Gives what records it, in place of any rows whose file was lost."""
        if not self.keys:
            return lambda _: None
        keys, form = sorted(self.keys), _forms(recipe)[0]
        shared = {"capture": form, "path": artifacts.save("states", self._arrays)}

        def record(db: Connection) -> None:
            db.execute(
                states.delete().filter_by(capture=form).where(states.c.rollout_key.in_(keys))
            )
            insert_new(db, states, [shared | {"rollout_key": key} for key in keys])

        return record

    def _put(self, name: str, vectors: Floats) -> None:
        halves = Halves.of(vectors)
        self._arrays |= {name: halves.values, f"{name} exponents": halves.exponents}


def loader(artifacts: Artifacts, found: Mapping[str, str]) -> Callable[[str], States]:
    """Loads a rollout's states by its key. `found` has each key's file."""
    # Neighbours share a file, and opening it parses every name in it. In a bucket it is fetched.
    opened = lru_cache(None if isinstance(artifacts.place, Bucket) else 1)(artifacts.opened)

    def load(key: str) -> States:
        if key not in found:
            raise MissingArtifact(FREED)
        return _read(opened(found[key]), key)

    return load


def _read(file: Mapping[str, NDArray[Any]], key: str) -> States:
    if f"{key}/sums" in file:
        names = {field.name: f"{key}/{field.name}" for field in fields(States)}
        return States(**{field: file[name] for field, name in names.items() if name in file})

    def vectors(name: str) -> Floats:
        return Halves(file[name], file[f"{name} exponents"]).floats()

    index = file[f"{key}/index"]
    prompt, counts = vectors(f"prompt {index[0]}"), index[1:]
    sums, last = prompt[None][:0], prompt[:0]
    if f"{key}/means" in file:
        sums = vectors(f"{key}/means") * counts[:, None, None].astype(np.float32)
    if f"{key}/last" in file:
        last = vectors(f"{key}/last")
    return States(sums, counts, last, prompt, file.get(f"thoughts {index[0]}"))


def paths(db: Connection, keys: Sequence[str], recipe: Recipe) -> dict[str, str]:
    """By key, the file with what this recipe reads: in its own form, or else in a richer one."""
    forms = _forms(recipe)
    query = select(states).where(states.c.capture.in_(forms))
    rows = with_keys(db, query, states.c.rollout_key, keys)
    own_last = sorted(rows, key=lambda row: -forms.index(row.capture))
    return {row.rollout_key: row.path for row in own_last}


def present(artifacts: Artifacts, found: Mapping[str, str]) -> Collection[str]:
    """The keys whose files are still there."""
    files = set(filter(artifacts.exists, set(found.values())))
    return {key for key, path in found.items() if path in files}


def files(db: Connection, audit_id: int, recipe: Recipe) -> set[str]:
    """Those that hold an audit's states so far."""
    if recipe.capture is None:
        return set()
    keys = db.scalars(select(grades.c.rollout_key).filter_by(audit_id=audit_id, is_branch=False))
    return set(paths(db, keys.all(), recipe).values())


def _forms(recipe: Recipe) -> list[str]:
    assert recipe.capture is not None
    capture, forms = asdict(recipe.capture), (recipe.kept, *_RICHER[recipe.kept])
    return [content_key(capture, kept) if kept else content_key(capture) for kept in forms]
