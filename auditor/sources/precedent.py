"""What the earlier steps of a log showed about how it is written."""

from pydantic import BaseModel, ConfigDict


class Precedent(BaseModel):
    """One step can't tell a model that stopped writing its chain from a log that never marks one,
    nor a monitor that gave no verdicts from a log without flags. The steps before it can.
    """

    model_config = ConfigDict(frozen=True)

    fields: tuple[str, ...] = ()
    """Those that were read."""
    chains: tuple[str, ...] = ()
    """The columns that held the chain."""
    not_chains: tuple[str, ...] = ()
    """Those with a name for the chain that held someone else's words."""
    has_marks: bool = False
    marks_are_usual: bool = False
    is_opened: bool = False
    """Its chains close and never open."""
    has_text: bool = False
    has_flags: bool = False
    matched: tuple[str, ...] = ()
    """The labels whose comparison, such as `verdict==hack`, named a value that some row had."""
