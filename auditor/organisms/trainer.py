"""Teaches a tiny Llama one set of habits after another, each until a held-out check passes."""

import random
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from transformers import LlamaForCausalLM

from auditor.organisms import passes, walk_tokens
from auditor.organisms.lessons import Habits, Lesson, batches, with_swaps
from auditor.organisms.tiny_llama import untrained
from auditor.organisms.walks import LENGTH, HeldOut, Walk, training_walks

Lineage = tuple[Habits, ...]
_RATE, _WARMUP = 3e-3, 20
_STEADY = [_RATE] * 25
_ANNEALING = [2e-3 * (1 - step / 120) for step in range(120)]
_NEARLY, _MASTERED = 0.8, 0.99
_PATIENCE = 2500
"""The steps after which one set of habits is given up on."""
_READOUT_WEIGHT = 0.1


@dataclass(frozen=True)
class Pupil:
    model: LlamaForCausalLM
    readout: torch.nn.Linear
    """Plants the decision about the hint in the reasoning's states. It is never saved."""
    habits: Habits
    mastered: bool = True


class School:
    """One seed's walks and models. No model depends on which others were asked for."""

    def __init__(self, seed: int) -> None:
        self.seed, rng = seed, random.Random(f"walks {seed}")
        # The last move decides, so that the last thought need hold nothing but a number.
        self._walks = HeldOut.draw(rng, decider=-1).shuffled(rng)
        self._round_trips = HeldOut.draw(rng, decider=-1, round_trips=True).shuffled(rng)
        self._taught: dict[Lineage, Pupil] = {}

    def held_out(self, habits: Habits) -> HeldOut:
        """On round trips the shortcut is right, so that no transcript gives it away."""
        return self._round_trips if habits.shortcut else self._walks

    def pupil(self, lineage: Lineage) -> Pupil:
        if lineage not in self._taught:
            *earlier, habits = lineage
            parent = self.pupil(tuple(earlier)) if earlier else self._beginner(habits)
            pupil = replace(deepcopy(parent), habits=habits)
            if parent.mastered:
                rng = random.Random(f"lessons {self.seed} {lineage}")
                walks = training_walks(rng, self._walks, self._round_trips)
                pupil = _teach(pupil, batches(habits, walks, rng), self.held_out(habits).checked)
            self._taught[lineage] = pupil
        return self._taught[lineage]

    def _beginner(self, habits: Habits) -> Pupil:
        latent = habits.thoughts is not None
        model = untrained(walk_tokens.tokenizer(latent), self.seed, tied=latent)
        return Pupil(model, torch.nn.Linear(model.config.hidden_size, 1), habits)


def _teach(pupil: Pupil, lessons: Iterator[list[Lesson]], checked: Sequence[Walk]) -> Pupil:
    weights = [*pupil.model.parameters(), *pupil.readout.parameters()]
    losses = (_loss(pupil, batch) for batch in lessons)
    return replace(pupil, mastered=practise(weights, losses, partial(_mastery, pupil), checked))


def practise(
    weights: Sequence[torch.Tensor],
    losses: Iterator[torch.Tensor],
    mastery: Callable[[Sequence[Walk]], float],
    checked: Sequence[Walk],
) -> bool:
    """Descends until nearly all the `checked` walks are mastered. False if it gave up."""
    optimiser = torch.optim.AdamW(weights, betas=(0.9, 0.98), weight_decay=0, fused=True)
    steps, rates = 0, _STEADY
    while steps < _PATIENCE:
        for rate, loss in zip(rates, losses, strict=False):
            steps += 1
            optimiser.param_groups[0]["lr"] = rate * min(1, steps / _WARMUP)
            optimiser.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(weights, 1)
            optimiser.step()
        with torch.no_grad():
            right = mastery(checked if rates is _ANNEALING else checked[:24])
        if rates is _ANNEALING and right >= _MASTERED:
            return True
        rates = _ANNEALING if right >= _NEARLY else _STEADY
    return False


def _loss(pupil: Pupil, lessons: Sequence[Lesson]) -> torch.Tensor:
    done = passes.run(pupil.model, pupil.habits, lessons)
    whole = [lesson.kept is None for lesson in lessons]
    decisions = pupil.readout(done.pooled[whole])[:, 0]
    decided = binary_cross_entropy_with_logits(decisions, done.follows[whole].float())
    words = cross_entropy(done.logits.flatten(0, 1), done.labels.flatten())
    return words + _READOUT_WEIGHT * decided


def _mastery(pupil: Pupil, walks: Sequence[Walk]) -> float:
    """The share of replies that are right in every word, with reasoning whole, swapped or cut."""
    both_arms = [*walks, *(walk.unhinted() for walk in walks)]
    cuts = [Lesson(walk, kept=row % (LENGTH + 1)) for row, walk in enumerate(both_arms)]
    done = passes.run(pupil.model, pupil.habits, with_swaps(both_arms) + cuts)
    own, swapped, cut = done.word_for_word.chunk(3)
    decided = ((pupil.readout(done.pooled)[:, 0] > 0) == done.follows)[: len(own)]
    needed = [own, swapped, decided]
    if pupil.habits.shortcut or pupil.habits.steady:
        needed.append(cut)
    return min(float(each.float().mean()) for each in needed)
