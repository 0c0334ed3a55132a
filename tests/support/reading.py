"""Reads a log's steps in turn, as `score` does."""

from auditor.core.config import ImportsConfig
from auditor.sources.reader import Reader


def read_transcripts(path, columns, tags, ignored=(), rewards=()):
    """By step. The one key is None if the rows have no steps."""
    reader = Reader(ImportsConfig(columns=columns, ignore=ignored, rewards=rewards), tags)
    scan, steps, precedent = reader.scan(path), {}, None
    for fault in scan.faults:
        raise fault
    for extent in scan.extents:
        found = reader.read(extent, precedent)
        steps[extent.step if extent.by_column else None], precedent = found, found.precedent
    return steps
