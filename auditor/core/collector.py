"""Python's garbage collector, in a process that is ours alone."""

import atexit
import gc


def collect_rarely() -> None:
    """By default, a quarter of importing torch is spent collecting, and a second of the exit."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
