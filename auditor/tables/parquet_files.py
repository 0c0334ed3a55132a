"""The rows of Parquet, with the values that JSON would have given them."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from auditor.core.errors import InputError, first_line
from auditor.core.keys import content_key
from auditor.tables import limits
from auditor.tables.rows import Row, nested_row


def parquet_rows(path: Path, content: bytes) -> Iterator[Row]:
    try:
        for number, values in enumerate(_read(path, content), start=1):
            where = f"{path}, row {number}"
            row = nested_row(where, values)
            limits.check_length(where, _length(row.fields))
            if any(value not in (None, "") for value in row.fields.values()):
                yield row
    except (
        pa.ArrowException,
        OSError,
        ValueError,
        OverflowError,
        KeyError,
        RecursionError,
    ) as error:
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
    counts = [(chunk.num_values, leaf.path.split(".")[0]) for leaf, chunk in chunks]
    limits.check_values(path, sum(count for count, _ in counts), max(counts, default=(0, ""))[1])
    sizes = (max(c.total_uncompressed_size, c.num_values * leaf.length) for leaf, c in chunks)
    limits.check_bytes(path, sum(sizes))

    # Some text can't be read unexpanded, so it is read a little at a time. No one value is longer
    # than all that is stored of its column.
    expanded = [chunk for leaf, chunk in chunks if _must_expand(leaf, chunk)]
    longest = max((chunk.total_uncompressed_size for chunk in expanded), default=0)
    batch_rows = limits.MAX_FILE_BYTES // longest if longest else limits.MAX_ROWS
    texts = {leaf.path for leaf in leaves if leaf.physical_type == "BYTE_ARRAY"}
    texts -= {chunk.path_in_schema for chunk in expanded}
    file = pq.ParquetFile(pa.BufferReader(content), read_dictionary=list(texts))
    batches, size, values = [], 0, 0
    for index in range(metadata.num_row_groups):
        for batch in file.iter_batches(batch_rows, [index], use_threads=False):
            for part in (part for column in batch.columns for part in _parts(column)):
                size, values = size + _text_bytes(part), values + _values(part)
            limits.check_bytes(path, size)
            limits.check_values(path, values)
            batches.append(batch)
    for batch in batches:
        for cells in zip(*map(_cells, batch.columns), strict=True):
            yield dict(zip(batch.schema.names, cells, strict=True))


def _must_expand(leaf: Any, chunk: Any) -> bool:
    is_delta = leaf.physical_type == "BYTE_ARRAY" and "DELTA" in "".join(chunk.encodings)
    return is_delta or leaf.logical_type.type == "JSON"


def _parts(array: Any) -> Iterator[Any]:
    """The array, and every array inside it."""
    if isinstance(array, pa.ExtensionArray) and not _is_json(array.type):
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


def _values(array: Any) -> int:
    if _is_json(array.type):
        return len(array) + limits.json_values(bytes(array.storage.buffers()[2] or b""))
    return len(array) * (limits.CONTAINER_VALUES if array.type.num_fields else 1)


def _is_json(kind: Any) -> bool:
    """TRL stores as JSON whatever differs in shape between rows, such as messages with calls."""
    return isinstance(kind, pa.JsonType)


def _cells(column: Any) -> list[Any]:
    if column.type == pa.float32():  # By way of its digits, or 0.1 would be 0.10000000149.
        column = column.cast(pa.string()).cast(pa.float64())
    return [_plain(value, column.type) for value in column.to_pylist()]


def _plain(value: Any, kind: Any) -> Any:
    if isinstance(value, str):
        is_json = _is_json(kind) and value.strip()
        return json.loads(value, parse_constant=lambda _: None) if is_json else value
    if isinstance(value, dict | list):
        kind = getattr(kind, "storage_type", kind)
        if pa.types.is_map(kind):
            return {str(key): _plain(inner, kind.item_type) for key, inner in value}
        if isinstance(value, list):
            return [_plain(inner, kind.value_type) for inner in value]
        # Parquet gives every object in a column the fields that any of them has. Only a message
        # means something by a null: that it said nothing.
        kept = "content" if value.get("role") else None
        given = (field for field in kind if value[field.name] is not None or field.name == kept)
        return {field.name: _plain(value[field.name], field.type) for field in given}
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:  # A picture, say. The hash keeps two of them apart.
            return f"[data {content_key(value.hex())[:8]}]"
    return value if value is None or isinstance(value, int) else str(value)


def _length(value: Any) -> int:
    if isinstance(value, dict | list):
        return sum(map(_length, value.values() if isinstance(value, dict) else value))
    return len(value) if isinstance(value, str) else 1
