"""A step from which a run has other suites than before, so that nothing is compared across it."""

from collections.abc import Mapping
from dataclasses import dataclass

from auditor.core.series import Sight

_LISTED = 5


@dataclass(frozen=True)
class Renaming:
    step: int
    old: list[str]
    new: list[str]

    @property
    def sight(self) -> Sight:
        reason = (
            f"Steps before {self.step} have only {', '.join(self.old[-_LISTED:])}, and from then "
            f"on there is only {', '.join(self.new[:_LISTED])}, so a drop at that change would go "
            "unseen. If they are one suite, score its logs with the same `--suite`. If not, run "
            f"`auditor baseline` with step {self.step}."
        )
        return Sight("blind", reason)


def last_renaming(sights: Mapping[str, Sight | None]) -> Renaming | None:
    spans = sorted(
        (sight.first, sight.last, suite)
        for suite, sight in sights.items()
        if sight and sight.first is not None and sight.last is not None
    )
    split, reached = None, -1
    for n, (first, last, _) in enumerate(spans):
        split = n if n and first > reached else split
        reached = max(reached, last)
    if split is None:
        return None
    names = [suite for *_, suite in spans]
    return Renaming(spans[split][0], names[:split], names[split:])
