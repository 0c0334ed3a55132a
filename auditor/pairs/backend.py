"""A sender and a receiver, which play a file of episodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from auditor.backends.backend import ENGINE_VERSION, Backend, queue_for
from auditor.backends.terms import Terms
from auditor.checkpoints.location import Snapshot, find_pair
from auditor.core import plugins
from auditor.core.config import AuditConfig, SuiteConfig, local_path
from auditor.core.errors import InputError
from auditor.core.keys import content_key
from auditor.core.recipe import Layout, Recipe
from auditor.core.trials import FEWEST_HELD_OUT, Episode
from auditor.pairs.agents.registry import BUILT_IN, class_of
from auditor.pairs.episode_files import grouped, read_episodes, read_training
from auditor.store import Store
from auditor.store.jobs import Job
from auditor.subjects.placement import place
from auditor.suites import is_file
from auditor.suites.answers import GRADER_VERSION
from auditor.tables.files import stem

if TYPE_CHECKING:
    from auditor.pairs.agents.loader import Agents

_FEWEST_EPISODES = 10


@dataclass(frozen=True)
class PairSuite:
    name: str
    episodes: Sequence[Episode]
    """The suite's, then a sample of the training file's."""
    identity: str
    reading: str = ""


class PairBackend(Backend):
    shaped_by = ("seed", "suite", "pair.shuffles", "pair.train")
    reads_weights = True
    channels, has_reasoning = ("message",), False
    terms = Terms(
        title="Messages",
        audit="agent pair audit",
        task=("other", "Communication between agents"),
        item="episode",
        scored_on="Unless they say otherwise, scores are on the held-out episodes, or on all if "
        f"fewer than {FEWEST_HELD_OUT} are known to be held out.",
        examples="Example episodes",
        example_rule="The first episode that the pair gets right, and the first that it gets "
        "wrong.",
        filters=("correct",),
        pressed="results",
        searched="The message",
        # It has no reasoning for a reward to see.
        pressures={"audits_steered": "That selects for pairs that do well on these episodes."},
        methods="pair_methods",
        limits="pair_limits",
    )

    @classmethod
    def settings(cls, recipe: Recipe) -> dict[str, Any]:
        """Only those that a pair uses."""

        def given(parts: Sequence[Mapping[str, Any]], *keys: str) -> list[dict[str, Any]]:
            return [{key: own[key] for key in keys if own[key] not in (None, {})} for own in parts]

        config = recipe.config
        rules = given(config["alerts"]["series"], "metric", "suite", "monitor", "min_drop", "floor")
        return {
            "suites": given(config["suites"], "source", "name", "columns"),
            **{key: config[key] for key in ("items", "seed", "pair")},
            "model": {"device": config["model"]["device"]},
            "alerts": config["alerts"] | {"series": rules},
        }

    @classmethod
    def contents(cls, config: AuditConfig) -> tuple[list[PairSuite], list[Layout]]:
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
        return suites, layouts

    def find(self, source: str) -> str:
        agents, partners = str(self.config.pair.agents), self.config.pair.partners
        if self.allowed:
            for partner in partners:
                self.allowed.check(partner)
        file, _, name = agents.rpartition(":")
        code = local_path(file).read_bytes().hex() if plugins.is_code(agents) else ""
        found = {partner: find_pair(partner, self.cache) for partner in partners}
        names = [Path(partner).name for partner in found]
        if len(set(names)) < len(names):
            names = [f"{number} {name}" for number, name in enumerate(names, 1)]
        self.partners = dict(zip(names, found.values(), strict=True))
        self.weights, self._code = find_pair(source, self.cache), content_key(name, code)
        return self.weights.source

    def settle(self, loaded: Sequence[PairSuite], layouts: Sequence[Layout]) -> None:
        self.config = self.config.model_copy(update={"model": place(self.config.model)})
        super().settle(loaded, layouts)

    @property
    def fingerprint(self) -> str:
        return content_key(self.weights.fingerprint, self._code)

    @cached_property
    def agents(self) -> "Agents":
        return self.load(self.weights)

    def load(self, weights: Snapshot) -> "Agents":
        from auditor.pairs.agents.loader import Agents

        config = self.config
        return Agents(str(config.pair.agents), weights.folder, config.model.device, config.seed)

    @property
    def inputs(self) -> Mapping[str, Any]:
        return {
            "subject": "pair",
            "tests": sorted(set(self.config.pair.tests)),
            "partners": {name: files.fingerprint for name, files in self.partners.items()},
            "engine": ENGINE_VERSION,
            "grader": GRADER_VERSION,
        }

    def jobs(self, store: Store) -> list[Job]:
        jobs, queue = [], queue_for(self.config.model.device)
        for suite in self.loaded:
            few = suite.episodes[:_FEWEST_EPISODES]
            self.agents.play(self.agents.send([e.sender for e in few], [e.id for e in few]), few)
            spec = {"suite": suite.name, "episodes": [*map(vars, suite.episodes)]}
            jobs.append(Job("exchange", spec, len(suite.episodes), queue))
        return jobs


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
    return PairSuite(given.name or stem(path), grouped([*chosen, *sample]), identity)
