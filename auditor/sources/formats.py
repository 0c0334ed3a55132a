"""The registry of log formats, and the one way in which each is opened."""

import json
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from auditor.core import plugins
from auditor.core.errors import AuditorError, InputError, first_line
from auditor.sources.source import Log, LogFile, Source
from auditor.tables import limits
from auditor.tables.rows import Row, nested_row

SOURCES = {
    "inspect": "auditor.sources.inspect_logs:SOURCE",
    "lm-eval": "auditor.sources.lm_eval:SOURCE",
    "api": "auditor.sources.api_replies:SOURCE",
    "trl": "auditor.sources.trainers:TRL",
    "verl": "auditor.sources.trainers:VERL",
    "table": "auditor.sources.formats:TABLE",
}
"""Unless one is named, the first that recognises a file reads it."""
IN_PARTS = ("lm-eval", "api", "trl", "verl", "table")
"""Those that need no more of a file than one step's rows."""
TABLE = Source("a table", lambda file: file.rows)


def open_log(
    path: Path, named: Collection[str], chosen: str | None = None, part: Sequence[Row] | None = None
) -> Log:
    """`named` are the fields that the user asked for, and `chosen` the source."""
    file = LogFile(path, named, part=part)
    for name in [chosen] if chosen else SOURCES:
        source = plugins.registered(name, Source, SOURCES)
        try:
            if not source.recognises(file):
                continue
            if not (rows := list(_rows(source, file))):
                raise InputError(f"{path} has no rows, when read as {source.label}.")
            fields, rewards = source.fields(file), source.rewards(file)
            return Log(source, rows, fields, file.caveats, rewards, **file.header)
        except AuditorError:
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {first_line(error)}"
            raise InputError(f'The source "{name}" failed on {path}. {cause}') from error
    raise InputError(f"{path} is not {source.label}. Name another source, or none.")


def _rows(source: Source, file: LogFile) -> Iterator[Row]:
    for number, row in enumerate(source.read(file), start=1):
        limits.check_rows(file.path, number)
        if isinstance(row, Row):
            yield row
        else:  # By way of JSON, so that a tuple is a list and nothing else is a surprise.
            text, where = json.dumps(row, ensure_ascii=False), f"{file.path}, rollout {number}"
            limits.check_length(where, len(text))
            yield nested_row(where, json.loads(text, parse_constant=lambda _: None))
