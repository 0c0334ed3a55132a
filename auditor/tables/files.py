"""A user's file as bytes and as text. Its name may end in .gz."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from auditor.core.errors import InputError, first_line
from auditor.tables import limits

OF_LINES = (".jsonl", ".ndjson", ".csv", ".tsv")
"""The suffixes of files that can be added to."""

_CHUNK = 1 << 22


def stem(path: Path) -> str:
    return Path(re.sub(r"(?i)\.gz$", "", path.name)).stem


def suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_packed(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


@contextmanager
def readable(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{path}: no such file.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Can't read {path}: {first_line(error)}.") from None


def chunks(path: Path, size: int = _CHUNK) -> Iterator[bytes]:
    """Unpacked."""
    with readable(path), gzip.open(path) if is_packed(path) else path.open("rb") as file:
        packed = path.stat().st_size
        while chunk := file.read(size):
            limits.check_packing(path, packed, file.tell())
            yield chunk


def read_bytes(path: Path, most: int | None = None) -> bytes:
    """Unpacked. `most` asks for only the opening bytes."""
    if most:
        return next(chunks(path, most), b"")
    with readable(path):
        limits.check_bytes(path, path.stat().st_size)
    content = io.BytesIO()
    for chunk in chunks(path):
        content.write(chunk)
        limits.check_bytes(path, content.tell())
    return content.getvalue()


def read_utf8(path: Path) -> bytes:
    """Checked but not decoded, as one emoji would make the whole text four times as large."""
    content = read_bytes(path).removeprefix(codecs.BOM_UTF8)
    start = 0
    while start < len(content):
        is_last = start + _CHUNK >= len(content)
        try:
            start += codecs.utf_8_decode(content[start : start + _CHUNK], "strict", is_last)[1]
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, start + error.start) + 1
            raise not_utf8(f"{path}, line {line}") from None
    return content


def not_utf8(where: str) -> InputError:
    return InputError(f"{where}: not UTF-8. Save the file as UTF-8.")


def read_text(path: Path) -> str:
    return read_utf8(path).decode()


def check_lines(path: Path, content: bytes) -> None:
    limits.check_rows(path, max(content.count(b"\n"), content.count(b"\r")), "lines")


def byte_lines(file: BinaryIO) -> Iterator[bytes]:
    """With their ends. A line that is longer than any row may be comes in pieces."""
    return iter(partial(file.readline, 4 * limits.MAX_ROW_CHARACTERS + 1), b"")


def lines_of(content: bytes) -> Iterator[str]:
    """With their ends. A line that is longer than any row may be is cut just past that limit."""
    text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8", newline="")
    return iter(partial(text.readline, limits.MAX_ROW_CHARACTERS + 1), "")
