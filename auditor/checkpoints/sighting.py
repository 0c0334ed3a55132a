"""What one poll learns about one checkpoint."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sighting:
    step: int
    source: str
    """The absolute folder or file that holds the model, its URL, or `org/name@commit`."""
    signature: str
    """Changes whenever a file that a loader reads is rewritten."""
    waiting: str | None = None
    """Why it isn't complete yet."""
    fault: str | None = None
    """Why it can never be audited although it is complete, and what to do."""
    unmarked: bool = False
    """No marker vouches for it, so it is complete only once two polls agree on its signature."""
    save_steps: int | None = None
    """The trainer's declared interval, if this checkpoint was saved on it."""
    irregular: bool = False
    """Its trainer may skip any step, so the steps before it show no gap."""
    final: bool = False
    """The trainer says that training ended here."""
    uploaded: tuple[float, ...] = ()
    """In a bucket, when each of its weight files was, in order."""
