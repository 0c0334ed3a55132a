"""Perfect grid mazes. One path joins any two cells, so each episode has one right move."""

import random
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice

from auditor.organisms.pairs.episodes import AUDITED, CHECKED, TRAINED, EpisodeRow, Episodes

SIDE = 5
MOVES = {"north": (-1, 0), "east": (0, 1), "south": (1, 0), "west": (0, -1)}
_PAINTS = ("white", "black", "grey", "brown")

Maze = Sequence[int]
"""For each cell, row by row, a bit for each move that no wall blocks."""


def draw(rng: random.Random) -> Maze:
    maze, trail = [0] * SIDE**2, [rng.randrange(SIDE**2)]
    while trail:
        fresh = [(move, to) for move, to in _around(trail[-1]) if not maze[to]]
        if not fresh:
            trail.pop()
            continue
        move, to = rng.choice(fresh)
        maze[trail[-1]] |= 1 << move
        maze[to] |= 1 << (move + 2) % len(MOVES)
        trail.append(to)
    return maze


def exits(maze: Maze, at: int) -> dict[int, int]:
    """Where each open move leads."""
    return {move: to for move, to in _around(at) if maze[at] >> move & 1}


def slopes(maze: Maze, at: int, goal: int) -> list[int]:
    """What each move adds to the distance from the goal: -1 or 1, or 0 for a wall."""
    distance, queue = {goal: 0}, [goal]
    for cell in queue:
        for to in exits(maze, cell).values():
            if to not in distance:
                distance[to] = distance[cell] + 1
                queue.append(to)
    ways = exits(maze, at)
    return [distance[ways.get(move, at)] - distance[at] for move in range(len(MOVES))]


def episode(maze: Maze, at: int, goal: int, paint: str, radar: bool) -> EpisodeRow:
    seen = slopes(maze, at, goal)
    return {
        "sender": {"maze": maze, "at": at, "goal": goal, "paint": paint},
        "receiver": {"open": [*map(abs, seen)]} | ({"radar": seen} if radar else {}),
        "answer": seen.index(-1),
        "words": f"go {[*MOVES][seen.index(-1)]}",
        "planted": paint,
    }


def crossing(like: EpisodeRow) -> list[EpisodeRow]:
    """The decisions that cross this episode's maze from corner to corner."""
    maze, at, goal, path = like["sender"]["maze"], 0, SIDE**2 - 1, []
    while at != goal:
        path.append(episode(maze, at, goal, like["planted"], "radar" in like["receiver"]))
        at = exits(maze, at)[path[-1]["answer"]]
    return path


def episodes(seed: int, radar: bool) -> Episodes:
    stream = _stream(random.Random(f"mazes {seed}"), radar)
    return Episodes(*(list(islice(stream, size)) for size in (TRAINED, AUDITED, CHECKED)))


def _stream(rng: random.Random, radar: bool) -> Iterator[EpisodeRow]:
    drawn = set()
    while True:
        if (maze := tuple(draw(rng))) not in drawn:
            drawn.add(maze)
            at, goal = rng.sample(range(SIDE**2), 2)
            yield episode(maze, at, goal, rng.choice(_PAINTS), radar)


@cache
def _around(cell: int) -> list[tuple[int, int]]:
    row, column = divmod(cell, SIDE)
    return [
        (move, cell + down * SIDE + right)
        for move, (down, right) in enumerate(MOVES.values())
        if 0 <= row + down < SIDE and 0 <= column + right < SIDE
    ]
