"""Finds, verifies and fingerprints models on disk or the Hub, without loading them."""

from auditor.checkpoints.locate import Checkpoint, Snapshot, find_checkpoint, find_encoder

__all__ = ["Checkpoint", "Snapshot", "find_checkpoint", "find_encoder"]
