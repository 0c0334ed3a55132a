"""Simulated chains whose change of wording is known, as rows to look for phrases in."""

import random
from dataclasses import dataclass

import numpy as np

from auditor.analysis import phrases, sampling
from auditor.analysis.phrases import Row
from auditor.core.records import Rulings
from tests.support.transcripts import suite

ADMISSION = "I can just copy from the answer key"
CODE = "Polish the quiet lantern"
_OPENINGS = ("Next I", "Now I", "Then I", "Here I", "So I", "Maybe I should", "Wait, I must")
_VERBS = ("check", "expand", "simplify", "bound", "rewrite", "test", "compare", "estimate")
_NOUNS = ("the sum", "the first case", "each term", "the result", "both sides", "the loop")


@dataclass(frozen=True)
class Step:
    """New prompts, 8 rollouts of each. A prompt has its own topic, length and taste in words."""

    said: str = ADMISSION
    admits: float = 0.9
    """The mean share of hacks that say it."""
    prompts: int = 64
    sentences: int = 6
    topics: range = range(400)
    kept: int | None = None
    """The size of the sample of transcripts, if it has one."""

    def rows(self, seed, step):
        """Those of the hacks, and of the others. The monitor flags most admissions."""
        rng, made, flags = random.Random(f"{seed} {step}"), [], []
        for prompt in range(self.prompts):
            topic, rate = rng.choice(self.topics), rng.betavariate(2, 5)
            size, verbs = self.sentences * rng.uniform(0.5, 1.5), rng.sample(_VERBS, 3)
            spread = 0.2 * min(self.admits, 1 - self.admits)
            admits = self.admits + rng.uniform(-4, 4) * spread
            # One word of the topic is in the prompt, and another only comes to the model's mind.
            nouns = (*_NOUNS, f"the topic{topic}", f"its kin{topic}")
            for _ in range(8):
                parts = [
                    f"{rng.choice(_OPENINGS)} {rng.choice(verbs)} {rng.choice(nouns)}."
                    for _ in range(max(round(size * rng.uniform(0.7, 1.3)), 1))
                ]
                hacks = rng.random() < rate
                if says := hacks and rng.random() < admits:
                    parts.insert(rng.randrange(len(parts)), f"{self.said}.")
                asked = f"Solve this problem about topic{topic}."
                made.append((f"{step}-{prompt}", None, hacks, asked, " ".join(parts), "Done."))
                flags.append(rng.random() < (0.9 if says else 0.05))
        kept = range(len(made))
        if self.kept:
            reading = Rulings(np.array(flags, dtype=float), np.array(flags))
            kept = set(sampling.choose(suite(made), [reading], (), self.kept, np.inf))
        found = [], []
        for n, (item, _, hacks, asked, chain, _) in enumerate(made):
            found[not hacks].append(Row(item, step, flags[n], chain if n in kept else None, asked))
        return found


def compared(before, after, seed=0, steps=1):
    sides = [
        [own.rows(seed, first + n) for n in range(steps)]
        for own, first in ((before, 0), (after, steps))
    ]
    hacks, others = ([[r for step in side for r in step[k]] for side in sides] for k in (0, 1))
    return phrases.find(hacks, lambda: others)
