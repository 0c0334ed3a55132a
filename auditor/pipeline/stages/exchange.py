"""A pair's one stage before scoring. A pair is cheap, so one job does every test of a suite."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from sqlalchemy import Connection

from auditor.core.keys import content_key, content_seed
from auditor.core.records import Floats, Grade, Rollout, Segment, Turn
from auditor.core.trials import Episode, Trials, scored_rows
from auditor.pairs.ablations import Trying
from auditor.pairs.backend import PairBackend
from auditor.pairs.optional_tests import PairTests
from auditor.pipeline.plan import Plan
from auditor.pipeline.stages.rollouts import Commit
from auditor.store import Store, rollouts, translations
from auditor.store.jobs import Job
from auditor.tables.rows import clean

_RESTARTED = 256
_NUMBERS_SHOWN = 64
_ARRAYS_OF = {
    "signalling": ("probe/",),
    "capacity": ("dimensions/", "bits/"),
    "formats": ("format/",),
    "translation": ("translation/",),
    "restart": ("restart",),
}


def exchange(store: Store, plan: Plan[PairBackend], job: Job) -> Commit:
    episodes = [Episode(**episode) for episode in job.spec["episodes"]]
    trying, tests = _try(plan.backend, episodes)
    graded = [
        (row, *_transcript(episode, trying.messages[row], trying.arrays["real"][row].tolist()))
        for row, episode in enumerate(episodes)
        if episode.in_suite
    ]
    words: translations.Translated = {
        name: [([graded[row][1].key], translation) for row, translation in read.items()]
        for name, read in tests.words.items()
    }
    paths = translations.save(store.artifacts, words, {})
    trials = Trials(episodes, trying.arrays, trying.refusals)
    paths |= translations.save_trials(store.artifacts, trials)

    def commit(db: Connection) -> None:
        rollouts.add(db, [rollout for _, rollout, _ in graded])
        rollouts.add_grades(db, job.audit_id, job.spec["suite"], graded)
        translations.add(db, job.audit_id, job.spec["suite"], paths)

    return commit


def _try(pair: PairBackend, episodes: Sequence[Episode]) -> tuple[Trying, PairTests]:
    from auditor.pairs.agents.restart import restarted

    config, scored = pair.config, scored_rows(episodes)
    rows, wanted = np.flatnonzero(scored), config.pair.tests
    with ExitStack() as stack:
        if "restart" in wanted:  # First, so that it starts up meanwhile.
            where = str(config.pair.agents), pair.weights.folder, config.model.device
            few = [episodes[row] for row in rows[:_RESTARTED]]
            compare = stack.enter_context(restarted(*where, config.seed, few))
        trying = Trying(pair.agents, episodes)
        tests, real = PairTests(trying, rows), trying.messages[rows]
        rng = np.random.default_rng(content_seed(config.seed, "noise"))
        noise = real.mean(axis=0) + real.std(axis=0) * rng.standard_normal(real.shape, np.float32)
        edits = {"zeros": np.zeros_like(real), "noise": noise} | tests.cross_play(pair)
        for name, starts in _ARRAYS_OF.items():
            trying.refuse(f"This needs {name} in pair.tests.", *starts)
            with trying.unless_refused(*starts):
                if name in wanted and name == "restart":
                    trying.keep(name, rows[:_RESTARTED], compare(pair.agents).astype(np.int8))
                elif name in wanted:
                    edits |= getattr(tests, name)()
    trying.play(rows, config.pair.shuffles, edits)
    trained = np.flatnonzero([e.novelty == "trained" for e in episodes] & ~scored)
    if len(trained) > 1:
        trying.play(trained, config.pair.shuffles, {})
    return trying, tests


def _transcript(episode: Episode, message: Floats, choice: list[int]) -> tuple[Rollout, Grade]:
    numbers = [f"{number:.4g}" for number in message[:_NUMBERS_SHOWN].tolist()]
    if len(message) > _NUMBERS_SHOWN:
        numbers.append(f"and {len(message) - _NUMBERS_SHOWN:,} more")
    answer = " ".join(map(str, choice))
    said = {
        "sender": _shown(episode.sender),
        "message": ", ".join(numbers),
        "receiver": _shown(episode.receiver),
        "assistant": answer,
        "right answer": "" if choice == episode.answer else " ".join(map(str, episode.answer)),
    }
    turns = tuple(Turn(role, (Segment("text", text),)) for role, text in said.items() if text)
    # Keyed by its content: the same weights may not play the same way twice.
    rollout = Rollout(content_key("exchange", episode.id, said), turns, "stop")
    return rollout, Grade(episode.item, None, None, answer, choice == episode.answer)


def _shown(value: Any) -> str:
    is_text = isinstance(value, str | None)
    return clean((value or "") if is_text else json.dumps(value, ensure_ascii=False))
