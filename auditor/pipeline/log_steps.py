"""Turns the files of a log into plans, one step at a time."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path

from auditor.backends.imported import ImportedBackend, Imports
from auditor.core import progress
from auditor.core.errors import InputError
from auditor.core.settings import Settings
from auditor.pipeline.forecast import cost_line
from auditor.pipeline.overview import Overview
from auditor.pipeline.plan import Plan
from auditor.pipeline.planner import plan_import
from auditor.sources.extents import Extent
from auditor.sources.importer import Transcripts
from auditor.sources.log_files import LogFiles, find_logs, listed
from auditor.sources.names import Filed, Name, suite_of
from auditor.sources.precedent import Precedent
from auditor.store import Store, audit_list

log = logging.getLogger(__name__)

_SHOWN_FAULTS = 5
_HOPELESS = 20
"""If this many steps fail before one is read, the options are wrong for all of them."""


def suite_for(store: Store | None, run: str, extent: Extent) -> str:
    """By its file's name, and by the files that the run already has."""
    name, by_column = Name.of(extent.path), extent.by_column
    steps = extent.file_steps or [n for n in [extent.step] if n is not None]
    if not name.has_number:
        return name.stem
    alone = suite_of(name, steps, by_column, ())
    if store is None:
        return alone
    with store.transaction() as db:
        near = audit_list.around(db, run, steps[0] if steps else 0)
    filed = [Filed(Name.of(Path(n.source)), n.step, n.suite) for n in near]
    suite = suite_of(name, steps, by_column, filed)
    earlier = {f.name for f in filed if f.suite == suite}
    if suite != alone and len(earlier) == 1 and name not in earlier:
        advice = "To keep it apart, pass --suite."
        log.warning('%s continues the suite "%s". %s', name.stem, suite, advice)
    return suite


def stored_precedent(
    store: Store | None, imports: Imports, run: str, suite: str, step: int
) -> Precedent:
    """From the suite's last audit before this step, if that was read with the same options."""
    if store is None:
        return Precedent()
    with store.transaction() as db:
        recipe = audit_list.recipe_before(db, run, suite, step)
    return (recipe and imports.precedent_in(recipe)) or Precedent()


def plan_step(
    store: Store,
    imports: Imports,
    extent: Extent,
    run: str,
    suite: str,
    precedent: Precedent | None = None,
) -> Plan[ImportedBackend]:
    """The next step's precedent is in its `backend.transcripts`, and is stored with its audit."""
    precedent = precedent or stored_precedent(store, imports, run, suite, extent.step or 0)
    found = imports.reader.read(extent, precedent)
    return plan_import(imports, found, extent, run, suite, store.settings.cache)


@dataclass
class LogSteps:
    """Every step that a log has now. One that can't be read doesn't stop the others."""

    imports: Imports
    files: LogFiles
    run: str
    suite: str | None
    extents: Sequence[Extent] = ()
    faults: list[InputError] = field(default_factory=list)
    scored: int = 0
    _by_file: dict[Path, list[Extent]] = field(default_factory=dict)
    _suites: dict[Path, str] = field(default_factory=dict)
    _precedents: dict[str, Precedent] = field(default_factory=dict)

    @classmethod
    def find(
        cls,
        paths: Sequence[Path],
        imports: Imports,
        run: str | None,
        step: int | None,
        suite: str | None,
    ) -> "LogSteps":
        """`step` picks among the steps that the log has, or numbers a file that has none."""
        files = find_logs(paths, imports.config.imports)
        if not files.files:
            raise files.absence
        if files.left_out:
            log.warning("%s: %s", files.place, files.left_out)
        steps, found = cls(imports, files, files.run if run is None else run, suite), []
        for path in files.files:
            scan = imports.reader.scan(path)
            steps._by_file[path] = scan.extents
            found += scan.extents
            steps.faults += scan.faults
        if step is not None and found:
            found = _at(step, found, files)
        steps.extents = sorted(steps._told_apart(found), key=lambda extent: extent.step or 0)
        if not steps.extents:
            steps.check()
        return steps

    def read(self, settings: Settings) -> Iterator[tuple[Extent, str, Transcripts]]:
        """Each with its suite. The caller is done with one before the next is read."""
        earlier, store = len(self.faults), None
        with ExitStack() as stack:
            for count, extent in enumerate(self.extents):
                if count == _HOPELESS and len(self.faults) - earlier == count:
                    self.faults.insert(0, InputError(f"Stopped: the first {count} steps failed."))
                    return
                # If nothing is stored yet, the first audit makes the store, or says why it can't.
                with suppress(InputError):
                    store = store or stack.enter_context(Store(settings, create=False))
                try:
                    suite = self._settle(store, extent)
                    found = self.imports.reader.read(extent, self._precedents[suite])
                except InputError as error:
                    self.faults.append(error)
                    continue
                if not self.imports.unread(found):
                    self._precedents[suite] = found.precedent
                yield extent, suite, found
                del found

    def plans(self, settings: Settings) -> Iterator[Plan[ImportedBackend]]:
        """The first is made at once, so that a log that is refused leaves nothing stored."""
        rest = self._plans(settings)
        if not (first := list(islice(rest, 1))):
            self.check()
        return chain((first.pop() for _ in range(1)), rest)  # Without holding on to it.

    def _plans(self, settings: Settings) -> Iterator[Plan[ImportedBackend]]:
        overview, count = Overview(self.files.place), len(self.extents)
        with progress.bar("Steps", count) if count > 1 else nullcontext() as advance:
            for extent, suite, found in self.read(settings):
                if plan := self.plan(extent, suite, found, settings):
                    overview.add(plan.step, found)
                    if not self.scored:
                        more = f" {count - 1:,} more to read." if count > 1 else ""
                        progress.say(overview.line + more)
                        if cost := cost_line(plan, count):
                            progress.say(cost)
                    yield plan
                    self.scored += 1
                del found, plan
                if advance:
                    advance(1)
        if self.scored > 1:
            progress.say(overview.line)

    def plan(
        self, extent: Extent, suite: str, found: Transcripts, settings: Settings, fetch: bool = True
    ) -> Plan[ImportedBackend] | None:
        try:
            return plan_import(self.imports, found, extent, self.run, suite, settings.cache, fetch)
        except InputError as error:
            self.faults.append(error)
            return None

    def check(self) -> None:
        """Raises the faults, if there are any."""
        if not (said := list(dict.fromkeys(map(str, self.faults)))):
            return
        if len(said) == 1 and not self.scored:
            raise self.faults[0]
        more = [f"And {len(said) - _SHOWN_FAULTS:,} more."] if said[_SHOWN_FAULTS:] else []
        others = [f"The other steps were scored ({self.scored:,})."] if self.scored else []
        raise InputError(" ".join([*said[:_SHOWN_FAULTS], *more, *others]))

    def _settle(self, store: Store | None, extent: Extent) -> str:
        """Its suite, for which there is then a precedent."""
        if extent.path not in self._suites:
            suite = suite_for(store, self.run, extent) if self.suite is None else self.suite
            precedent = self._precedents.get(suite) or stored_precedent(
                store, self.imports, self.run, suite, extent.step or 0
            )
            self._precedents[suite] = self._surveyed(extent.path, precedent)
            self._suites[extent.path] = suite
        return self._suites[extent.path]

    def _surveyed(self, path: Path, precedent: Precedent) -> Precedent:
        """A file's later steps bear on its first ones too, if those leave anything open."""
        own = self._by_file[path]
        for extent in own if own[1:] else ():
            with suppress(InputError):  # It is reported in its turn.
                found = self.imports.reader.read(extent, precedent, quietly=True)
                if not found.reading.is_open:
                    return found.precedent
                precedent = found.precedent
        return precedent

    def _told_apart(self, found: Sequence[Extent]) -> list[Extent]:
        """Without those whose step is in doubt, or that would replace each other."""
        if len(self.files.files) == 1:
            return list(found)
        places = defaultdict(list)
        has_steps = any(extent.step is not None for extent in found)
        for extent in found:
            name = Name.of(extent.path)
            series = name.base if extent.step is not None else name.pattern(0)[0]
            places[self.suite or series, extent.step].append(extent)
        kept = []
        for (_, step), own in places.items():
            names = listed([extent.path for extent in own])
            if step is None and (has_steps or own[1:]):
                fault = (
                    f"nothing says which step each of these is: {names}. Name its field with "
                    "--column step=FIELD, or put it in the file's name, as in step-100."
                )
            elif own[1:]:
                fault = f"step {step} is in each of {names}. Score the one that should count."
            else:
                kept += own
                continue
            self.faults.append(InputError(f"{self.files.place}: {fault}"))
        return kept


def _at(step: int, found: Sequence[Extent], files: LogFiles) -> list[Extent]:
    is_alone = len(files.files) == 1
    numbered = (
        replace(extent, step=step)
        if extent.step is None or (is_alone and not extent.by_column)
        else extent
        for extent in found
    )
    if not (own := [replace(extent, file_steps=()) for extent in numbered if extent.step == step]):
        has = "a step column, and no row of" if is_alone else "no"
        raise InputError(f"{files.place} has {has} step {step}.")
    return own
