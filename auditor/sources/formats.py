"""Tells which format a log has. Each format has one recogniser, which gives None for any other."""

from collections.abc import Collection
from pathlib import Path

from auditor.sources import api_replies, inspect_logs, lm_eval
from auditor.sources.log import Log
from auditor.tables import read_rows

_OF_ROWS = (lm_eval.recognise, api_replies.recognise)


def open_log(path: Path, named: Collection[str]) -> Log:
    """`named` are the fields that the user asked for."""
    if log := inspect_logs.recognise(path, named):
        return log
    rows = read_rows(path)
    found = (recognise(rows) for recognise in _OF_ROWS)
    return next(filter(None, found), Log("a table", rows))
