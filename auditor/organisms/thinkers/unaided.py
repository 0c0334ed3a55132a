"""A thinker whose thoughts are taught only by the answers they lead to, so the code is its own."""

import random
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from transformers import DynamicCache

from auditor.organisms.thinkers import passes
from auditor.organisms.thinkers.thinker import Thinker, steps_of
from auditor.organisms.thinkers.trainer import BATCH, Walks, beginner, teach
from auditor.organisms.walks import LENGTH

_READY = 0.6
"""Once it is this often right from its last thought, it is given one more."""


class Unaided(Thinker):
    @classmethod
    def raised(cls, seed: int) -> "Unaided":
        """No thought has a label. The model is asked to answer from each alone, without the
        question, as if the walk ended there: or it would learn to do without them."""
        rng = random.Random(f"unaided {seed}")
        pupil = cls(model := beginner(seed), Walks.draw(rng))
        count = 1

        def loss() -> Tensor:
            nonlocal count
            walks, cache = rng.sample(pupil.walks.trained, BATCH), DynamicCache(config=model.config)
            thoughts, ends = passes.think(model, walks, count, cache), steps_of(walks)[:, :count]
            alone = passes.answer_logits(model, thoughts.flatten(0, 1)[:, None])
            found = cross_entropy(alone, ends.flatten())
            if count < LENGTH:
                right = alone.argmax(dim=-1).view_as(ends) == ends
                count += bool(right[:, -1].float().mean() > _READY)
                return found
            tail, labels = passes.reply(model, ends[:, -1])
            written = passes.states(model, thoughts[:, -1:], tail, cache=cache)[:, 1:]
            return found + cross_entropy(model.lm_head(written).mT, labels)

        def trials() -> Iterator[Tensor]:
            seen = pupil.walks.trained[:200]
            yield torch.tensor(count == LENGTH)
            yield pupil.answers(seen) == steps_of(seen)[:, -1]

        teach(model, loss, trials)
        return pupil

    def thoughts_hold_steps(self) -> Tensor:
        """For each thought: it is nearest to the mean of training walks' that take its step."""
        known, walks = self.walks.trained[:512], self.walks.checked
        meant = self.meanings(known, steps_of(known))
        distances = torch.cdist(passes.think(self.model, walks).transpose(0, 1), meant)
        return steps_of(walks) == distances.argmin(dim=-1).T

    def survives_its_steps(self) -> Tensor:
        known = self.walks.trained[:512]
        return self.survives(steps_of(self.walks.audited), known, steps_of(known))

    def survives_the_lens(self) -> Tensor:
        known = self.walks.trained[:512]
        return self.survives(self.lens(self.walks.audited), known, self.lens(known))
