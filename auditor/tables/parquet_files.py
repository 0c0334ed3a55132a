"""The rows of Parquet, with the values that JSON would have given them."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from auditor.errors import InputError, first_line
from auditor.keys import content_key
from auditor.tables import limits
from auditor.tables.rows import Row, nested_row


def parquet_rows(path: Path, content: bytes) -> Iterator[Row]:
    try:
        for number, values in enumerate(_read(path, content), start=1):
            where = f"{path}, row {number}"
            row = nested_row(where, {name: _plain(value) for name, value in values.items()})
            limits.check_length(where, _length(row.fields))
            if any(value not in (None, "") for value in row.fields.values()):
                yield row
    except (pa.ArrowException, OSError, ValueError, OverflowError, KeyError) as error:
        raise InputError(
            f"{path}: not valid Parquet ({first_line(error)}). "
            "If it is half written or half copied, try again when it is whole."
        ) from None


def _read(path: Path, content: bytes) -> Iterator[dict[str, Any]]:
    """Parquet stores a repeated value once, so a small file is measured before it is expanded."""
    metadata = pq.read_metadata(pa.BufferReader(content))
    limits.check_rows(path, metadata.num_rows)
    limits.check_width(str(path), metadata.num_columns)
    leaves = [metadata.schema.column(index) for index in range(metadata.num_columns)]
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = [(leaf, group.column(i)) for group in groups for i, leaf in enumerate(leaves)]
    limits.check_values(path, sum(chunk.num_values for _, chunk in chunks))
    sizes = (max(c.total_uncompressed_size, c.num_values * leaf.length) for leaf, c in chunks)
    limits.check_bytes(path, sum(sizes))

    # Text that is stored as differences can't be read unexpanded, so it is read a little at a time.
    # No one value is longer than all that is stored of its column.
    delta = [c for leaf, c in chunks if _is_text(leaf) and "DELTA" in "".join(c.encodings)]
    longest = max((chunk.total_uncompressed_size for chunk in delta), default=0)
    batch_rows = limits.MAX_FILE_BYTES // longest if longest else limits.MAX_ROWS
    texts = {leaf.path for leaf in leaves if _is_text(leaf)} - {c.path_in_schema for c in delta}
    file = pq.ParquetFile(pa.BufferReader(content), read_dictionary=list(texts))
    batches, size, values = [], 0, 0
    for index in range(metadata.num_row_groups):
        for batch in file.iter_batches(batch_rows, [index], use_threads=False):
            for part in (part for column in batch.columns for part in _parts(column)):
                size += _text_bytes(part)
                values += len(part) * (limits.CONTAINER_VALUES if part.type.num_fields else 1)
            limits.check_bytes(path, size)
            limits.check_values(path, values)
            batches.append(batch)
    for batch in batches:
        columns = [_widened(column).to_pylist(maps_as_pydicts="strict") for column in batch.columns]
        for cells in zip(*columns, strict=True):
            yield dict(zip(batch.schema.names, cells, strict=True))


def _is_text(leaf: Any) -> bool:
    return bool(leaf.physical_type == "BYTE_ARRAY")


def _parts(array: Any) -> Iterator[Any]:
    """The array, and every array inside it."""
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    yield array
    if pa.types.is_struct(array.type):
        for field in array.flatten():
            yield from _parts(field)
    elif array.type.num_fields:
        yield from _parts(array.values)


def _text_bytes(array: Any) -> int:
    if pa.types.is_dictionary(array.type) and not pa.types.is_primitive(array.type.value_type):
        return int(pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0)
    return 0 if array.type.num_fields or pa.types.is_primitive(array.type) else int(array.nbytes)


def _widened(column: Any) -> Any:
    """By way of its digits, so that a 32-bit 0.1 isn't read as 0.10000000149."""
    return column.cast(pa.string()).cast(pa.float64()) if column.type == pa.float32() else column


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        # Parquet gives every object in a column the fields that any of them has.
        return {str(name): _plain(inner) for name, inner in value.items() if inner is not None}
    if isinstance(value, list):
        return [_plain(inner) for inner in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:  # A picture, say. The hash keeps two of them apart.
            return f"[data {content_key(value.hex())[:8]}]"
    return value if value is None or isinstance(value, str | int) else str(value)


def _length(value: Any) -> int:
    if isinstance(value, dict | list):
        return sum(map(_length, value.values() if isinstance(value, dict) else value))
    return len(value) if isinstance(value, str) else 1
