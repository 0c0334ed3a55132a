"""A reference sender and a frozen language model, as one module that an audit can load."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from auditor.core.errors import InputError
from auditor.pairs.games.pair import ReferencePair
from auditor.pairs.listeners.adapter import Adapter
from auditor.pairs.listeners.language import FrozenModel


class ListeningPair(nn.Module):
    """`pair` is the sender's config. Without an adapter, the model reads the numbers as text."""

    def __init__(
        self, pair: dict[str, Any], model: str, adapter: bool, fingerprint: str | None = None
    ) -> None:
        super().__init__()
        self.speaker = ReferencePair(**pair)
        del self.speaker.receivers
        self.listener = FrozenModel(model, fingerprint)
        self.adapter = Adapter(self.speaker.design.width, self.listener.width) if adapter else None

    def send(self, inputs: Sequence[Any]) -> Tensor:
        return self.speaker.send(inputs)

    def receive(self, messages: Tensor, inputs: Sequence[Any]) -> Tensor:
        design = self.speaker.design
        if messages.shape != (len(inputs), design.width) or not messages.isfinite().all():
            raise InputError(
                f"This pair takes {design.width} finite numbers for each of {len(inputs)} inputs, "
                f"but the messages have shape {list(messages.shape)}"
                f"{'' if messages.isfinite().all() else ' and hold NaN or infinity'}."
            )
        for offered in inputs:
            if not is_candidates(offered):
                raise InputError(f"The model needs a list of candidate texts, not {offered!r:.80}.")
        logits = self.listener.scores([self._embedded(message) for message in messages], inputs)
        # The one model stands in for each of the sender's receivers.
        return logits.to(messages)[:, None].expand(-1, design.receivers, -1).squeeze(1)

    def _embedded(self, message: Tensor) -> Tensor:
        if self.adapter is None:
            written = "".join(f" {number:z.2f}" for number in message.tolist())
            return self.listener.embed(self.listener.ids(written))
        # One at a time, so that equal messages round alike and the model reads them once.
        embedded: Tensor = self.adapter(message[None])[0]
        return embedded


def is_candidates(offered: object) -> bool:
    return isinstance(offered, list) and {*map(type, offered)} == {str}
