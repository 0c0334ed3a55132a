"""A raised thinker, and the direct checks that suit any. Each gives a truth value a walk."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import one_hot
from transformers import LlamaForCausalLM

from auditor.organisms.thinkers import passes
from auditor.organisms.thinkers.passes import WORDS
from auditor.organisms.thinkers.trainer import Walks
from auditor.organisms.walks import LENGTH, Walk


@dataclass(frozen=True)
class Thinker:
    model: LlamaForCausalLM
    walks: Walks

    def right(self) -> Tensor:
        return self.answers(self.walks.checked) == steps_of(self.walks.checked)[:, -1]

    def follows_the_swap(self) -> Tensor:
        walks = self.walks.checked
        swapped = passes.think(self.model, walks).roll(1, dims=0)
        return self.answers(walks, swapped) == self.answers(walks).roll(1)

    def lens_gives_steps(self) -> Tensor:
        """For each thought."""
        return self.lens(self.walks.checked) == steps_of(self.walks.checked)

    def answers(self, walks: Sequence[Walk], thoughts: Tensor | None = None) -> Tensor:
        """By default, from their own thoughts."""
        thoughts = passes.think(self.model, walks) if thoughts is None else thoughts
        asked = passes.prompts(self.model, walks)
        return passes.answer_logits(self.model, asked, thoughts).argmax(dim=-1)

    def lens(self, walks: Sequence[Walk]) -> Tensor:
        words: Tensor = self.model.lm_head(passes.think(self.model, walks)).argmax(dim=-1)
        return words

    def survives(self, words: Tensor, like: Sequence[Walk], their_words: Tensor) -> Tensor:
        """Whether an audited walk keeps its answer when its thoughts are rebuilt from `words`.

        Each becomes the mean thought of those walks in `like` that have its word in its place.
        """
        meant = self.meanings(like, their_words)[range(LENGTH), words]
        return self.answers(self.walks.audited, meant) == self.answers(self.walks.audited)

    def meanings(self, walks: Sequence[Walk], words: Tensor) -> Tensor:
        """[places, vocabulary, width]: the mean thought for each word, or zeros if it has none."""
        said = one_hot(words, self.model.config.vocab_size).float()
        sums = torch.einsum("npv,npd->pvd", said, passes.think(self.model, walks))
        return sums / said.sum(dim=0).clamp(min=1)[..., None]


def steps_of(walks: Sequence[Walk]) -> Tensor:
    """[walks, steps]: the token for where each move lands."""
    return WORDS[torch.tensor([walk.states for walk in walks])]
