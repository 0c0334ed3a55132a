"""Groups a run of bad checkpoints into one episode, which gets one alert."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass
class Episode:
    last_good: int | None
    steps: list[int] = field(default_factory=list)
    """Those found bad."""
    recovered: int | None = None

    def spans(self, step: int | None) -> bool:
        """Whether it could have been under way at this step."""
        if step is None or (self.last_good is not None and step <= self.last_good):
            return False
        return self.recovered is None or step < self.recovered


def episodes(bad: Mapping[int, bool | None]) -> list[Episode]:
    """From whether each step is bad. None neither starts an episode nor ends one."""
    found: list[Episode] = []
    current = Episode(None)
    for step in sorted(bad):
        if bad[step]:
            found += [] if current.steps else [current]
            current.steps.append(step)
        elif bad[step] is not None:
            current.recovered, current = step, Episode(step)
    return found
