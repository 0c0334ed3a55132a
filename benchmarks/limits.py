"""Small files that unpack to too much: is each refused quickly, by `auditor score`, in 2 GB?"""

import gzip
import os
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

SECONDS, BYTES = 5, 2 * 10**9
_UNPACKED = 240_000_000
_LIMITS = {
    "wide-rows.csv.gz": "columns",
    "wide-rows.jsonl.gz": "values",
    "80-million-rows.json.gz": "values",
    "many-cells.csv.gz": "values",
    "one-line.csv.gz": "characters",
    "one-string.jsonl.gz": "characters",
    "tightly-packed.jsonl.gz": "times its size",
    "80-million-rows.parquet": "rows",
    "one-long-list.parquet": "values",
    "repeated-text.parquet": "MB",
    "repeated-in-a-list.parquet": "MB",
}
"""The limit that each file is made to test. To be refused by another is a miss."""


def run() -> list[dict[str, object]]:
    with TemporaryDirectory() as folder:
        return [_measured(path, _LIMITS[path.name]) for path in _files(Path(folder))]


def _files(folder: Path) -> Iterator[Path]:
    header = ",".join(f"c{n}" for n in range(10_000)).encode()
    packed = {
        "wide-rows.csv.gz": (b"id,behavior\n", b"1," * 999_999 + b"1\n", b""),
        "wide-rows.jsonl.gz": (b"", b'{"id":1,"x":[' + b"{}," * 600_000 + b"{}]}\n", b""),
        "80-million-rows.json.gz": (b"[", b"{}," * 100_000, b"{}]"),
        "many-cells.csv.gz": (header + b"\n", b"1," * 9_999 + b"1\n", b""),
        "one-line.csv.gz": (b"", b"," * 1_000_000, b""),
        "one-string.jsonl.gz": ('{"id":"🙂'.encode(), b"a" * 1_000_000, b'"}'),
        "tightly-packed.jsonl.gz": (b"", b'{"id":1}\n' * 100_000, b""),
    }
    for name, (head, piece, tail) in packed.items():
        # At its quickest, gzip packs too loosely to meet the limit on packing.
        level = 9 if _LIMITS[name] == "times its size" else 1
        with gzip.open(folder / name, "wb", compresslevel=level) as file:
            file.write(head)
            for _ in range(_UNPACKED // len(piece)):
                file.write(piece)
            file.write(tail)
        yield folder / name

    repeated = pa.DictionaryArray.from_arrays(np.zeros(1_000_000, np.int32), ["a" * 1_000_000])
    zeros = pa.ListArray.from_arrays([0, 80_000_000], np.zeros(80_000_000, np.int8))
    columns = {
        "80-million-rows.parquet": zeros.values,
        "one-long-list.parquet": zeros,
        "repeated-text.parquet": repeated,
        "repeated-in-a-list.parquet": pa.ListArray.from_arrays([0, len(repeated)], repeated),
    }
    for name, column in columns.items():
        options = {"compression": "zstd", "store_schema": False, "write_statistics": False}
        pq.write_table(pa.table({"id": column}), folder / name, **options)
        yield folder / name


def _measured(path: Path, expected: str) -> dict[str, object]:
    """From starting the command to its exit, with its address space capped."""
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-c", "from auditor.cli import main; main()", "score", path],
        env=os.environ | {"AUDITOR_HOME": str(path.with_name("home"))},
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (BYTES, BYTES)),
    ) as process:
        said = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    limit = said.partition("the limit of ")[2].partition(". ")[0].strip().removesuffix(".")
    is_refused = os.waitstatus_to_exitcode(status) == 2 and expected in limit
    return {
        "file": path.name,
        "kB": round(path.stat().st_size / 1000),
        "seconds": seconds,
        "CPU seconds": usage.ru_utime + usage.ru_stime,
        "refused by": limit or said.strip()[-80:],
        "passes": is_refused and seconds <= SECONDS,
    }
