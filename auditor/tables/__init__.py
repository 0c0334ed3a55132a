"""Reads rows from JSONL, JSON, CSV and Parquet files as people and their tools save them."""

import re
from collections.abc import Iterator
from pathlib import Path

from auditor.core.errors import InputError
from auditor.tables import files
from auditor.tables.csv_files import Headerless, csv_rows
from auditor.tables.files import read_bytes, read_utf8
from auditor.tables.json_files import json_rows
from auditor.tables.rows import Row

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")


def read_rows(path: Path, headerless: Headerless | None = None) -> list[Row]:
    """Every row that isn't blank. The name may end in .gz."""
    suffix = files.suffix(path)
    if path.exists() and suffix not in SUFFIXES:
        raise InputError(f"{path}: can't tell the format. Use {', '.join(SUFFIXES)}, or those .gz.")
    try:
        rows = list(_rows(path, suffix, headerless))
    except MemoryError:
        raise InputError(f"{path} needs more memory than there is. Split it.") from None
    if not rows:
        raise InputError(f"{path} has no rows.")
    return rows


def _rows(path: Path, suffix: str, headerless: Headerless | None) -> Iterator[Row]:
    content = read_bytes(path) if suffix == ".parquet" else read_utf8(path)
    if not re.search(rb"\S", content):
        raise InputError(f"{path} is empty.")
    if suffix == ".parquet":
        from auditor.tables.parquet_files import parquet_rows

        return parquet_rows(path, content)
    if suffix in (".csv", ".tsv"):
        return csv_rows(path, content, headerless)
    return json_rows(path, content, one_per_line=suffix != ".json")
