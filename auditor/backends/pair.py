"""Plans the audit of a sender and a receiver."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from auditor import plugins, tables
from auditor.cache import Cache
from auditor.checkpoints import Allowed, Snapshot, find_pair
from auditor.config import AuditConfig, PairConfig, SuiteConfig, local_path
from auditor.episodes import Episode
from auditor.errors import InputError
from auditor.keys import content_key
from auditor.pipeline.contents import ENGINE_VERSION
from auditor.pipeline.layout import Layout
from auditor.backends.model import filing, queue_for
from auditor.pipeline.plan import Plan, check_config
from auditor.store import Store
from auditor.store.jobs import Job
from auditor.subjects.pair import BUILT_IN, class_of
from auditor.subjects.placement import place
from auditor.suites import is_file
from auditor.suites.answers import GRADER_VERSION
from auditor.suites.episode_files import grouped, read_episodes, read_training

if TYPE_CHECKING:
    from auditor.subjects.pair.agents import Agents

_FEWEST_EPISODES = 10


@dataclass(frozen=True)
class PairSuite:
    name: str
    episodes: Sequence[Episode]
    """The suite's, then a sample of the training file's."""
    identity: str


@dataclass(frozen=True)
class PairFiles:
    own: Snapshot
    code: str
    partners: Mapping[str, Snapshot]

    @property
    def fingerprint(self) -> str:
        return content_key(self.own.fingerprint, self.code)


@dataclass(frozen=True, kw_only=True)
class PairPlan(Plan):
    files: PairFiles
    loaded: Sequence[PairSuite]

    @cached_property
    def agents(self) -> "Agents":
        return self.load(self.files.own)

    def load(self, weights: Snapshot) -> "Agents":
        from auditor.subjects.pair.agents import Agents

        config = self.config
        return Agents(str(config.pair.agents), weights.folder, config.model.device, config.seed)

    @property
    def inputs(self) -> Mapping[str, Any]:
        return {
            "subject": "pair",
            "tests": sorted(set(self.config.pair.tests)),
            "partners": {name: files.fingerprint for name, files in self.files.partners.items()},
            "engine": ENGINE_VERSION,
            "grader": GRADER_VERSION,
        }

    def prepare(self, store: Store) -> list[Job]:
        jobs, queue = [], queue_for(self.config.model.device)
        for suite in self.loaded:
            few = suite.episodes[:_FEWEST_EPISODES]
            self.agents.play(self.agents.send([e.sender for e in few], [e.id for e in few]), few)
            spec = {"suite": suite.name, "episodes": [*map(vars, suite.episodes)]}
            jobs.append(Job("exchange", spec, len(suite.episodes), queue))
        return jobs


def plan_pair(
    source: str,
    config: AuditConfig,
    run: str | None,
    step: int | None,
    cache: Cache,
    allowed: Allowed | None = None,
) -> PairPlan:
    suites, layouts = pair_contents(config)
    if allowed:
        for partner in config.pair.partners:
            allowed.check(partner)
    files = pair_files(source, config.pair, cache)
    run, step = filing(files.own.source, run, step)
    return PairPlan(
        run=run,
        step=step,
        source=files.own.source,
        fingerprint=files.fingerprint,
        config=config.model_copy(update={"model": place(config.model)}),
        suites={layout.name: layout for layout in layouts},
        encoder=None,
        cache=cache,
        files=files,
        loaded=suites,
        allowed=allowed,
    )


def pair_files(source: str, config: PairConfig, cache: Cache) -> PairFiles:
    file, _, name = str(config.agents).rpartition(":")
    code = local_path(file).read_bytes().hex() if plugins.is_code(str(config.agents)) else ""
    found = {partner: find_pair(partner, cache) for partner in config.partners}
    names = [Path(partner).name for partner in found]
    names = names if len(set(names)) == len(names) else [f"{n} {x}" for n, x in enumerate(names, 1)]
    partners = dict(zip(names, found.values(), strict=True))
    return PairFiles(find_pair(source, cache), content_key(name, code), partners)


def pair_contents(config: AuditConfig) -> tuple[list[PairSuite], list[Layout]]:
    """After every check that needs no weights."""
    if config.latent.kind or config.model.endpoint:
        raise InputError("pair.agents goes with neither latent.kind nor model.endpoint.")
    if config.pair.agents not in BUILT_IN:
        class_of(str(config.pair.agents))
    suites = [_suite(given, config) for given in config.suites]
    layouts = [
        Layout(
            name=suite.name,
            kind="pair",
            items=sum(episode.in_suite for episode in suite.episodes),
            key=content_key(suite.identity, config.seed, config.pair.shuffles),
            description="the receiver picks the right answer",
            monitors=(),
            digest=content_key([*map(vars, suite.episodes)]),
            latent="message",
        )
        for suite in suites
    ]
    check_config(config, layouts)
    return suites, layouts


def _suite(given: SuiteConfig, config: AuditConfig) -> PairSuite:
    if not is_file(given.source):
        raise InputError(
            f'A pair plays a file of episodes, not "{given.source}". Pass --suite FILE.'
        )
    path, train = local_path(given.source), config.pair.train
    training = read_training(local_path(train), given.columns) if train else None
    whole = read_episodes(path, given.columns, training)
    chosen, sample = whole[: config.items], training.sample if training else ()
    if len(chosen) < _FEWEST_EPISODES:
        raise InputError(f"{path}: a pair needs {_FEWEST_EPISODES} episodes, not {len(chosen)}.")
    if any(len(episode.answer) != len(whole[0].answer) for episode in sample):
        raise InputError(f"The answers in {train} and in {path} differ in their number of parts.")
    # Not of the training file, which may grow over a run: comparisons pair up by item.
    identity = content_key([vars(episode) | {"novelty": None} for episode in whole], bool(train))
    # Together: a few held-out inputs are a small sample when training shows that there are more.
    return PairSuite(given.name or tables.stem(path), grouped([*chosen, *sample]), identity)
