"""How much may be read at once: a file, or one step of a log that is read a step at a time.

Each limit is checked before what it limits is built.
"""

from pathlib import Path

from auditor.core.errors import InputError

MAX_FILE_BYTES = 1_000_000_000
MAX_PACKING = 400
"""How many times its own size a large .gz may unpack to. Real logs reach about 20."""
MAX_ROW_CHARACTERS = 2_000_000
MAX_ROWS = 2_000_000
MAX_COLUMNS = 20_000
"""Above a spreadsheet's 16,384, as one may be saved with all of them."""
MAX_VALUES = 20_000_000
CONTAINER_VALUES = 4
"""What a list or an object counts as, since it takes that much more memory than a number."""
MAX_NESTING = 32

_ALWAYS_UNPACKED = 32_000_000
_CHUNK = 1 << 22
_UNMARKED = bytes(set(range(256)) - set(b'",[{'))


def is_past(size: int, rows: int, values: int) -> bool:
    return size > MAX_FILE_BYTES or rows > MAX_ROWS or values > MAX_VALUES


def check_all(where: str, size: int, rows: int, values: int) -> None:
    check_bytes(where, size)
    check_rows(where, rows)
    check_values(where, values)


def check_packing(path: Path, packed: int, unpacked: int) -> None:
    if unpacked > max(_ALWAYS_UNPACKED, packed * MAX_PACKING):
        raise InputError(
            f"{path} is over the limit of {MAX_PACKING} times its size, unpacked. "
            "If it is a real log, unpack it first."
        )


def check_bytes(path: Path | str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_FILE_BYTES // 10**6:,} MB, unpacked.")


def check_rows(path: Path | str, count: int, noun: str = "rows") -> None:
    if count > MAX_ROWS:
        raise InputError(f"{path} is over the limit of {MAX_ROWS:,} {noun}.")


def check_values(path: Path | str, count: int, largest: str = "") -> None:
    if count > MAX_VALUES:
        such = f', such as "{largest}"' if largest else ""
        raise InputError(
            f"{path} is over the limit of {MAX_VALUES:,} values. "
            f"Split it, or drop the fields that aren't needed{such}."
        )


def check_width(where: str, count: int) -> None:
    if count > MAX_COLUMNS:
        raise InputError(f"{where}: over the limit of {MAX_COLUMNS:,} columns.")


def check_length(where: str, length: int) -> None:
    if length > MAX_ROW_CHARACTERS:
        raise InputError(f"{where}: over the limit of {MAX_ROW_CHARACTERS:,} characters a row.")


def too_deep(where: str) -> InputError:
    return InputError(f"{where}: nested deeper than the limit of {MAX_NESTING} levels.")


def check_json(path: Path | str, content: bytes) -> None:
    if len(content) * CONTAINER_VALUES > MAX_VALUES:
        check_values(path, count := json_values(content))
        # No character takes over 12 bytes, even as an escaped surrogate pair.
        check_length(str(path), len(content) // (12 * max(count, 1)))


def json_values(content: bytes) -> int:
    """By the commas and brackets outside strings, without parsing. It stops past the limit."""
    import numpy as np

    count, in_string, pending = 0, False, b""
    for start in range(0, len(content), _CHUNK):
        chunk = pending + content[start : start + _CHUNK]
        if b"\\" in chunk:
            chunk = chunk.replace(b"\\\\", b"")
            pending, chunk = b"\\" if chunk.endswith(b"\\") else b"", chunk.replace(b'\\"', b"")
        if not (codes := np.frombuffer(chunk.translate(None, _UNMARKED), np.uint8)).size:
            continue
        inside = np.logical_xor.accumulate(codes == ord('"')) ^ in_string
        in_string, outside = bool(inside[-1]), codes[~inside].tobytes()
        count += outside.count(b",") + CONTAINER_VALUES * sum(map(outside.count, b"[{"))
        if count > MAX_VALUES:
            break
    return count
