"""One look at a watched log. It makes the watch's audits agree with the steps that the log has.

What is known of each file is stored, and the audits that are due follow from that alone. So a poll
that is cut off anywhere loses nothing, and the next does what is left.
"""

import logging
from bisect import bisect
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Connection

from auditor.backends.backend import MAX_STEP
from auditor.checkpoints.sighting import Sighting
from auditor.core.errors import InputError, Superseded, printable
from auditor.core.keys import content_key
from auditor.pipeline import forecast, lifecycle
from auditor.pipeline.log_steps import plan_step, suite_for
from auditor.pipeline.overview import Overview
from auditor.service import arrivals, selection, watched
from auditor.service.followed_files import FollowedFile, Part, Rest, Stamp
from auditor.service.log_jobs import Whereabouts
from auditor.service.requests import Request
from auditor.sources.log_files import listed
from auditor.sources.names import Name
from auditor.store import Store, audits, log_files, watches
from auditor.store.audits import Followed
from auditor.store.jobs import SUBMITTED, Job
from auditor.store.watches import Gap, Watch

log = logging.getLogger(__name__)

_HEARTBEATS_TO_STILL = 3
_AT_ONCE = 50
"""Files or audits in one transaction, which holds the run's lock."""
_TRIED = 3
"""If so many steps at a log's start fail, and its newest too, the fault is the whole log's."""


@dataclass
class Progress:
    """What a watch knows of its log as a whole."""

    turn: int = 0
    """Counts writes, so that a poll can tell that another has overtaken it."""
    listing: str | None = None
    """A hash of the files' stamps when nothing was left to do. None has all looked at again."""
    request: str | None = None
    """A hash of the one that the files were scanned under."""
    tried: str | None = None
    error: str | None = None
    """Why none of the steps that were `tried` can be scored."""
    precedent: dict[str, Any] | None = None
    """Of the first that could be."""
    told: list[str] = field(default_factory=list)
    """The reasons for leaving out files that the user has been given."""


class Due(NamedTuple):
    suite: str
    part: Part
    file: FollowedFile

    @property
    def key(self) -> tuple[str, int, str]:
        return self.suite, self.part.step, self.part.signature


@dataclass
class LogPoll:
    store: Store
    watch: Watch
    request: Request
    time: float
    is_last: bool
    """No poll follows, so a file need only have been still for a moment."""
    files: dict[Path, FollowedFile] = field(default_factory=dict)
    """With those that have since been deleted."""

    def __post_init__(self) -> None:
        assert self.request.log is not None
        self.imports, self.suite = self.request.log.imports(), self.request.log.suite
        self.progress = Progress(**self.watch.progress or {})
        self._suites: dict[str, str] = {}
        self._series: dict[str, tuple[str, set[int]]] = {}
        self._stamps: dict[Path, Stamp] = {}

    def run(self) -> tuple[str | None, bool]:
        """Why nothing can be scored, if that is so, and whether training may yet put it right."""
        known = bool(self.progress.turn)
        found = watched.find(source := self.watch.source, self.request)
        # Files may be moved away as soon as they are scored.
        may_be_empty = known and (watched.is_glob(source) or Path(source).is_dir())
        if not (found.files or found.discarded or may_be_empty):
            return printable(str(watched.absence(source, self.request))), not known
        for path in found.files:
            with suppress(FileNotFoundError):
                self._stamps[path] = Stamp.of(path)
        omissions = found.omissions if found.files else {}
        untold = omissions.keys() - self.progress.told
        if untold or self._listing(self.watch.waiting) != self.progress.listing:
            with suppress(Superseded):
                self._scan()
                self._tell(omissions)
                self._reconcile(found.discarded)
        if found.discarded and not found.files:
            return printable(str(found.absence)), False
        return self.progress.error, self._is_in_doubt(found.files)

    def _listing(self, waiting: Sequence[Mapping[str, Any]]) -> str:
        """Changes with anything that could change what is due."""
        pauses = self._pauses
        waits = [(bisect(pauses, self.time - entry["since"]), self.is_last) for entry in waiting]
        stamps = [(str(path), stamp) for path, stamp in self._stamps.items()]
        return content_key(stamps, waits, self.watch.request, self.watch.every)

    @property
    def _pauses(self) -> tuple[float, float, float]:
        """For a file that a later one follows, for any other, and for one that is half written."""
        still = _HEARTBEATS_TO_STILL * self.store.settings.heartbeat
        return arrivals.settling_time(self.store), still, arrivals.patience(self.store)

    def _is_in_doubt(self, paths: Collection[Path]) -> bool:
        """Whether they may be only the data of a run that is yet to save a checkpoint."""
        is_either = bool(self.request.suites)
        return is_either and not (self.progress.precedent or watched.are_logs(paths))

    def _tell(self, omissions: Mapping[str, str]) -> None:
        for reason, sentence in omissions.items():
            if reason not in self.progress.told:
                self.progress.told.append(reason)
                log.warning("%s: %s", self.watch.run, printable(sentence))

    def _scan(self) -> None:
        with self.store.transaction() as db:
            stored = log_files.of_watch(db, self.watch.id)
        self.files = {file.path: file for file in map(FollowedFile.load, stored)}
        unsaved = self._to_read_again()
        last = max((Name.of(path).step or 0 for path in self._stamps), default=0)
        for path, stamp in self._stamps.items():
            old = self.files.get(path) or FollowedFile(path)
            if (new := old.stamped(stamp, self.time)).waiting:
                with suppress(FileNotFoundError):
                    new = self._scanned(new, last)
            if new != old:
                self.files[path] = unsaved[path] = new
            if len(unsaved) >= _AT_ONCE:
                self._save(unsaved)
        self._save(unsaved)

    def _to_read_again(self) -> dict[Path, FollowedFile]:
        """New settings may cut any file otherwise, and a restart may follow a fault's cure."""
        request, again = content_key(self.watch.request), {}
        if request != self.progress.request:
            self.progress = Progress(self.progress.turn, request=request)
            again = {path: replace(file.unread(), suite=None) for path, file in self.files.items()}
        elif self.progress.listing is None:
            self.progress.tried = None
            again = {
                path: replace(file, rest=Rest.UNSEEN, waiting=arrivals.SETTLING)
                for path, file in self.files.items()
                if file.waiting or any(part.fault for part in file.parts)
            }
        self.progress.listing = ""
        self.files |= again
        return again

    def _scanned(self, old: FollowedFile, last_step: int) -> FollowedFile:
        step, still = Name.of(old.path).step, self.time - old.since
        short, long, patience = self._pauses
        pause = short if self.is_last or (step is not None and step < last_step) else long
        rest = Rest.OVERDUE if still >= patience else Rest.STILL if still >= pause else Rest.FRESH
        new = old.scanned(self.imports.reader, rest)
        if new.parts and new.suite is None:
            new = replace(new, suite=self._suite_of(new))
        if new.rewritten != old.rewritten and self._has_failed(new):
            new = replace(new, rewritten=old.rewritten)  # It was repaired.
        return new

    def _suite_of(self, file: FollowedFile) -> str | None:
        name, extent = Name.of(file.path), file.parts[0].extent
        if self.suite or not extent:
            return self.suite
        # As in `score`, files that differ in their numbers and steps are one suite. No audit of
        # this poll's is stored yet to say so.
        suite, steps = self._series.get(pattern := name.pattern(0)[0], (None, set()))
        if name.base not in self._suites:
            continued = suite if steps.isdisjoint(file.steps) else None
            self._suites[name.base] = continued or suite_for(self.store, self.watch.run, extent)
        self._series.setdefault(pattern, (self._suites[name.base], steps))[1].update(file.steps)
        return self._suites[name.base]

    def _has_failed(self, file: FollowedFile) -> bool:
        with self.store.transaction() as db:
            own = audits.followed_at(db, self.watch.run_id, self.watch.id, file.last_step)
        return bool(own) and own[-1].state in audits.STOPPED

    def _save(self, unsaved: dict[Path, FollowedFile]) -> None:
        if unsaved:
            with self._turn() as db:
                for path, file in unsaved.items():
                    log_files.put(db, self.watch.id, str(path), file.dump())
            unsaved.clear()

    def _reconcile(self, discarded: Collection[Path]) -> None:
        present = [self.files[path] for path in self._stamps]
        stale = _rolled_back(self.files.values())
        here = {*stale, *discarded, *(file.path for file in present)}
        gaps = [
            Gap(min(file.last_step, MAX_STEP), arrivals.DELETED)
            for file in self.files.values()
            if file.waiting and file.path not in here and Name.of(file.path).step is not None
        ]
        present = [file for file in present if file.path not in stale]
        complete = sorted(_complete(present), key=lambda due: due.part.step)
        with self.store.transaction() as db:
            held = audits.followed(db, self.watch.id)
        known = {audit.key for audit in held}
        new = [due for due in self._wanted(complete, held) if due.key not in known]
        if not self._can_score(new):
            new = []
        if self._is_in_doubt([file.path for file in present]):
            present, complete, new = [], [], []
        left = list(_dropped(held, present, complete, new, {*stale, *discarded}))
        for start in range(0, len(new) or bool(left), _AT_ONCE):
            with self._turn() as db:
                for due in new[start : start + _AT_ONCE]:
                    self._submit(db, due)
                if not start:  # Together with the step that shows them to be rolled back.
                    lifecycle.leave_behind(db, [audits.get(db, audit.id) for audit in left])
        self.progress.listing = self._listing(waiting := list(_waiting(present)))
        with self._turn() as db:
            watches.update(db, self.watch.id, waiting=waiting)
            watches.add_gaps(db, self.watch.run_id, gaps)
            last = _sighting(complete[-1]) if complete and not self.progress.error else None
            arrivals.note(db, watches.get(db, self.watch.id), last, bool(new))
        if steps := sorted({audit.step for audit in left if audit.is_scored}):
            which = f"Steps {steps[0]} to {steps[-1]} no longer count"
            which = which if steps[1:] else f"Step {steps[0]} no longer counts"
            log.warning("%s: the log has gone back. %s.", self.watch.run, which)

    def _wanted(self, complete: Sequence[Due], held: Sequence[Followed]) -> list[Due]:
        if not (every := self.watch.every):
            return list(complete)
        wanted = set[tuple[str, int]]()
        for suite in {due.suite for due in complete}:
            seen = [_sighting(due) for due in complete if due.suite == suite]
            taken = {audit.step for audit in held if audit.suite == suite}
            wanted |= {(suite, own.step) for own in selection.wanted(seen, every, taken)}
        return [due for due in complete if (due.suite, due.part.step) in wanted]

    def _can_score(self, new: Sequence[Due]) -> bool:
        """No audit is made until one step has been read, or a wrong option would fail them all."""
        steps = [due for due in new if due.part.extent]
        if self.progress.precedent or not steps:
            self.progress.error = None
            return True
        sample = [*steps[:_TRIED], *steps[_TRIED:][-1:]]
        if (tried := content_key([due.key for due in sample])) == self.progress.tried:
            return False
        self.progress.tried, self.progress.error = tried, None
        for suite, part, _ in sample:
            assert part.extent is not None
            try:
                plan = plan_step(self.store, self.imports, part.extent, self.watch.run, suite)
            except InputError as error:
                self.progress.error = self.progress.error or printable(str(error))
                continue
            found, self.progress.error = plan.backend.transcripts, None
            self.progress.precedent = found.precedent.model_dump(mode="json")
            (overview := Overview(self.watch.source)).add(plan.step, found)
            for line in filter(None, [overview.line, forecast.cost_line(plan, None)]):
                log.warning("%s", line)
            return True
        return False

    def _submit(self, db: Connection, due: Due) -> None:
        part, watch = due.part, self.watch
        # As in `score`, a file's later steps say how to read its first ones.
        precedent = self.progress.precedent if part.extent and part.extent.file_steps else None
        audit = lifecycle.begin(
            db,
            watch.run_id,
            [Job("plan", {}, priority=SUBMITTED)],
            step=part.step,
            source=str(due.file.path),
            suites=[due.suite],
            state="queued",
            request=self.request.for_logs.dump(),
            watch_id=watch.id,
            signature=part.signature,
            extents=Whereabouts(due.file.path, part.extent, part.fault, precedent).dump(),
        )
        if part.fault:
            lifecycle.stop(db, audit.id, "failed", part.fault)
            log.warning("%s, step %d: failed. %s", watch.run, part.step, part.fault)

    @contextmanager
    def _turn(self) -> Iterator[Connection]:
        with self.store.transaction(brief=True) as db:
            audits.lock_run(db, self.watch.run_id)
            watch = watches.get(db, self.watch.id)
            if (
                watch.state == "stopped"
                or (watch.progress or {}).get("turn", 0) != self.progress.turn
            ):
                raise Superseded
            yield db
            self.progress.turn += 1
            watches.update(db, watch.id, progress=asdict(self.progress))


def _rolled_back(files: Collection[FollowedFile]) -> set[Path]:
    """The files of later steps that a resumed run has yet to write again."""
    stale, latest = set(), defaultdict[str | None, int](int)
    if any(file.rewritten for file in files):
        for file in sorted(files, key=lambda file: file.last_step):
            if file.stamp and file.stamp.modified < latest[file.suite]:
                stale.add(file.path)
            latest[file.suite] = max(latest[file.suite], file.rewritten or 0)
    return stale


def _complete(present: Sequence[FollowedFile]) -> Iterator[Due]:
    """A step that is in several files is a fault, as each would replace the others."""
    places = defaultdict(list)
    usual = next((file.suite for file in present if file.suite), None)
    for file in present:
        for part in file.parts:
            due = Due(file.suite or usual or Name.of(file.path).suite(None), part, file)
            if part.step <= MAX_STEP:
                places[due.suite, part.step].append(due)
    for (suite, step), own in places.items():
        yield from (due for due in own if due.part.fault)
        if len(rivals := [due for due in own if due.part.extent]) < 2:
            yield from rivals
            continue
        fault = (
            f"Step {step} is in each of {listed([due.file.path for due in rivals])}. Keep the one "
            "that should count. If they are different steps, name the field with --column "
            "step=FIELD, or put the step in each file's name, as in step-100."
        )
        yield Due(suite, Part(step, content_key(fault), fault=fault), rivals[-1].file)


def _dropped(
    held: Sequence[Followed],
    present: Sequence[FollowedFile],
    complete: Sequence[Due],
    new: Sequence[Due],
    discarded: Collection[Path],
) -> Iterator[Followed]:
    """The audits of rows that the log no longer has. A file that is deleted drops none.

    Those that have scores and an heir at their step are left to be replaced by it.
    """
    current, files = {due.key for due in complete}, {str(file.path): file for file in present}
    renewed = {(due.suite, due.part.step) for due in complete}
    for path, own in groupby(sorted(held, key=lambda a: a.path), lambda a: a.path):
        unwanted = [audit for audit in own if audit.key not in current]
        if not unwanted:
            continue
        file = files.get(path)
        steps = file.steps if file else set()
        is_whole = bool(file and not file.waiting)
        # A file that is being copied is short too, but has nothing new.
        back = min((d.part.step for d in new if d.file is file), default=MAX_STEP)
        first = min(steps, default=MAX_STEP)
        for audit in unwanted:
            has_heir = (audit.suite, audit.step) in renewed
            is_cut = audit.step > first and not has_heir and (is_whole or audit.step > back)
            is_cut &= file is not None and (is_whole or audit.step != file.last_step)
            is_void = not audit.is_scored and (is_whole or has_heir)
            if Path(path) in discarded or is_cut or is_void:
                yield audit


def _waiting(present: Sequence[FollowedFile]) -> Iterator[dict[str, Any]]:
    for file in present:
        if file.waiting:
            state = {"signature": "", "since": file.since, "reason": printable(file.waiting)}
            yield {"step": file.known_step and min(file.known_step, MAX_STEP), **state}


def _sighting(due: Due) -> Sighting:
    return Sighting(due.part.step, str(due.file.path), due.part.signature)
