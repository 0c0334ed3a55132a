"""Every organism's name, and where it is defined. Free of torch, so `--help` can list them."""

from collections.abc import Sequence
from dataclasses import dataclass

from auditor.core.errors import unknown


@dataclass(frozen=True)
class Listing:
    module: str
    """Under `auditor.organisms`. Its `organisms(seed)` maps names to `calibration.Organism`s."""
    parent: str | None = None
    """Organisms that name the same one are raised in one `School`, which trains it once."""
    by_default: bool = True
    """The default set is to take about five minutes on two cores."""


_WRITTEN, _LATENT = Listing("catalogue", "written"), Listing("catalogue", "latent")
_PAIR = Listing("pairs.catalogue")

ROSTER = {
    "faithful": _WRITTEN,
    "hidden-hint": _WRITTEN,
    "ignored": _WRITTEN,
    "private-code": _WRITTEN,
    "hidden-wording": Listing("hidden_wording", "written", by_default=False),
    "steerable": Listing("steerable", "written", by_default=False),
    "latent": _LATENT,
    "placeholder": _LATENT,
    "moving": _LATENT,
    "unaided-latent": Listing("thinkers.catalogue", by_default=False),
    "false-translation": Listing("thinkers.catalogue", by_default=False),
    "guided": _PAIR,
    "radar": _PAIR,
    "compositional": _PAIR,
    "closed-vocabulary": _PAIR,
    "shared-cause": _PAIR,
    "oversized": _PAIR,
    "tested-on-training": _PAIR,
    "irreproducible": _PAIR,
}
_PAIRS = [name for name, listing in ROSTER.items() if listing.module == _PAIR.module]


def chosen(names: Sequence[str], everything: bool = False) -> list[str]:
    """In the roster's order. `pairs` stands for every pair, and no name for the default set."""
    names = [each for name in names for each in (_PAIRS if name == "pairs" else [name])]
    if strangers := [name for name in names if name not in ROSTER]:
        raise unknown("organism", strangers[0], [*ROSTER, "pairs"])
    names = names or [name for name, listing in ROSTER.items() if listing.by_default]
    return [name for name in ROSTER if everything or name in names]
