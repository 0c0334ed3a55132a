"""Finds, verifies, pins and fingerprints models on disk or the Hub, without loading them."""

from auditor.checkpoints.allowed import Allowed
from auditor.checkpoints.discovery import discover, watch_source
from auditor.checkpoints.files import signature
from auditor.checkpoints.layouts import step_of
from auditor.checkpoints.location import (
    Checkpoint,
    Snapshot,
    check_source,
    find_checkpoint,
    find_encoder,
    find_pair,
)
from auditor.checkpoints.pins import pin, stand_in
from auditor.checkpoints.sighting import Sighting

__all__ = [
    "Allowed",
    "Checkpoint",
    "Sighting",
    "Snapshot",
    "check_source",
    "discover",
    "find_checkpoint",
    "find_encoder",
    "find_pair",
    "pin",
    "signature",
    "stand_in",
    "step_of",
    "watch_source",
]
