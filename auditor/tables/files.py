"""A user's file as bytes and as text. Its name may end in .gz."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from auditor.core.errors import InputError, first_line
from auditor.tables import limits

_CHUNK = 1 << 22


def stem(path: Path) -> str:
    return Path(re.sub(r"(?i)\.gz$", "", path.name)).stem


def read_bytes(path: Path, most: int | None = None) -> bytes:
    """Unpacked. `most` asks for only the opening bytes."""
    try:
        limits.check_bytes(path, path.stat().st_size)
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            content = file.read(most or limits.MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        raise InputError(f"{path}: no such file.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Can't read {path}: {first_line(error)}.") from None
    limits.check_bytes(path, len(content))
    return content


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
            raise InputError(f"{path}, line {line}: not UTF-8. Save the file as UTF-8.") from None
    return content


def read_text(path: Path) -> str:
    return read_utf8(path).decode()


def check_lines(path: Path, content: bytes) -> None:
    limits.check_rows(path, max(content.count(b"\n"), content.count(b"\r")), "lines")


def lines_of(content: bytes) -> Iterator[str]:
    """With their ends. A line that is longer than any row may be is cut just past that limit."""
    text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8", newline="")
    return iter(partial(text.readline, limits.MAX_ROW_CHARACTERS + 1), "")
