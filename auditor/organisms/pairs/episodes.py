"""An organism's episodes, as the rows of an ordinary suite file, in three sets."""

from typing import Any, NamedTuple

Episode = dict[str, Any]

TRAINED, AUDITED, CHECKED = 1000, 1000, 256


class Episodes(NamedTuple):
    trained: list[Episode]
    audited: list[Episode]
    checked: list[Episode]


def column(episodes: list[Episode], name: str) -> list[Any]:
    return [episode[name] for episode in episodes]
