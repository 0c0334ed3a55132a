"""Reference games in which one agent sends another a vector: their data, agents and training.

Nothing here scores a pair. That is an audit's job, as it is for a user's own agents.
"""

from typing import Literal

GameName = Literal["reference", "routing", "compression"]
Architecture = Literal["cnn", "lstm", "attention"]
MAX_WIDTH = 128
MAX_RECEIVERS = 16
MAX_CANDIDATES = 64
