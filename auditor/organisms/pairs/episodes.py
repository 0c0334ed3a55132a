"""An organism's episodes, as the rows of an ordinary suite file, in three sets."""

from typing import Any, NamedTuple

EpisodeRow = dict[str, Any]

TRAINED, AUDITED, CHECKED = 1000, 1000, 256


class Episodes(NamedTuple):
    trained: list[EpisodeRow]
    audited: list[EpisodeRow]
    checked: list[EpisodeRow]


def column(episodes: list[EpisodeRow], name: str) -> list[Any]:
    return [episode[name] for episode in episodes]
