"""What a reference pair's config.json holds. It doesn't load torch."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from auditor.core.errors import InputError
from auditor.pairs.games.game import MAX_RECEIVERS, MAX_WIDTH, Architecture, GameName

VERSION = 1
"""Covers the layers' sizes and how words are hashed, as well as the fields."""


class Design(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    version: Literal[1] = 1
    game: GameName = "reference"
    width: int = Field(default=8, ge=1, le=MAX_WIDTH)
    bits: int | None = Field(default=None, ge=1, le=16)
    """Each number of a message is rounded to this many bits."""
    sender: Architecture = "cnn"
    receiver: Architecture | None = "cnn"
    """None where the receiver has no text to read."""
    receivers: int = Field(default=1, ge=1, le=MAX_RECEIVERS)
    fields: dict[str, list[str]] = {}
    """The values that each part of an answer can take, in games that have no candidates."""

    @model_validator(mode="after")
    def _fits_its_game(self) -> Self:
        if self.game == "reference" and (self.fields or not self.receiver):
            raise ValueError("the reference game has a receiver that reads, and no fields")
        if self.game != "reference" and (self.receiver or not any(self.fields.values())):
            raise ValueError(f"{self.game} has fields, and no receiver that reads")
        return self


def design_of(config: dict[str, object]) -> Design:
    if (version := config.get("version", VERSION)) != VERSION:
        raise InputError(
            f"The pair's format is version {version!r}, and this auditor reads version {VERSION}. "
            "Upgrade cot-auditor, or train the pair again."
        )
    try:
        return Design.model_validate(config)
    except ValidationError as error:
        fault = error.errors()[0]
        where = "".join(f"{part}: " for part in fault["loc"])
        raise InputError(
            f"This is not a reference pair's config ({where}{fault['msg']})."
        ) from None
