"""Keeps those of TRL's files that hold new training rollouts.

Just after each `on_log`, TRL writes its last batch of generations over that step's file. It may be
an evaluation's batch, or one that an earlier file has, and nothing in the file says so.
"""

import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from itertools import takewhile
from math import ceil
from pathlib import Path
from typing import Any


class Completions:
    """Hard-links each such file into `kept`, where no later write reaches it."""

    def __init__(self, args: Any) -> None:
        """`args` is a `GRPOConfig`."""
        output = Path(args.output_dir).absolute()
        self._written = output / "completions"
        self.kept = output / "_audited" / "completions"  # `push_to_hub` leaves out `_*`.
        uses = args.steps_per_generation * args.num_iterations
        self.steps_per_batch: int = ceil(uses / args.gradient_accumulation_steps)
        self._logged = self._evaluated = -1
        self._due: Path | None = None

    def before_write(self, step: int, logs: Mapping[str, float]) -> None:
        file = self._written / f"completions_{step:05d}.parquet"
        if "reward" in logs:  # It has generated for training since it last logged.
            may_be_older = step - self._evaluated < self.steps_per_batch
            if not (self._evaluated > max(self._logged, 0) and may_be_older):
                self._due = file
            self._logged = step
        with suppress(FileNotFoundError):
            if file.stat().st_nlink > 1:  # It is about to be overwritten in place, link and all.
                file.unlink()

    def note_evaluation(self, step: int) -> None:
        self._evaluated = step

    def keep(self) -> bool:
        """At any later event. Whether there was a file to keep."""
        if (file := self._due) is None:
            return False
        self._due, draft = None, self.kept / ".draft"
        self.kept.mkdir(parents=True, exist_ok=True)
        draft.unlink(missing_ok=True)
        try:
            os.link(file, draft)
        except OSError:  # A mounted bucket has no links.
            shutil.copyfile(file, draft)
        draft.replace(self.kept / file.name)
        return True


def reward_names(logs: Mapping[str, float]) -> list[str]:
    """The reward functions', in order. What they log for themselves comes after the total."""
    keys = takewhile(lambda key: key != "reward", logs)
    return [found[1] for key in keys if (found := re.fullmatch("rewards/(.+)/mean", key))]
