"""A log is read a step at a time, and that gives what reading each step alone would."""

import csv
import gzip
import io
import json
import random
import tracemalloc

import pytest
from pydantic import TypeAdapter

from auditor.core.config import ImportsConfig
from auditor.core.errors import InputError
from auditor.outputs.parser import USUAL
from auditor.sources.extents import Cursor, Extent
from auditor.sources.reader import Reader, Rewritten
from auditor.tables import limits
from tests.support.rl_logs import lines, step_rows


def rows(step, **options):
    return step_rows(step, **{"prompts": 2} | options)


def table(*steps):
    text, all_rows = io.StringIO(), [row for own in steps for row in own]
    writer = csv.DictWriter(text, all_rows[0])
    writer.writeheader()
    writer.writerows(row | {"prompt": row["prompt"] + '\n"é"'} for row in all_rows)
    return text.getvalue()


@pytest.fixture
def reader():
    return Reader(ImportsConfig(), USUAL)


@pytest.fixture
def prints(reader, write):
    """Each step's fingerprint, or its fault."""

    def of(content, name="log.jsonl"):
        scan = reader.scan(write(name, content))
        found = {None: str(scan.faults[0])} if scan.faults else {}
        for extent in scan.extents:
            try:
                found[extent.step] = reader.read(extent).fingerprint
            except InputError as error:
                found[extent.step] = str(error)
        return found

    return of


ORDERS = {
    "shuffled": lambda own: random.Random(0).sample(own, len(own)),
    "by item": lambda own: sorted(own, key=lambda row: row["id"]),
    "in two shards": lambda own: sorted(own, key=lambda row: row["id"] > "p1"),
    "by a worker that lags": lambda own: sorted(
        own, key=lambda r: r["step"] + (r["id"] > "p1") * 1.5
    ),
    "with stragglers": lambda own: own[:61] + own[64:] + own[61:64],
}


@pytest.mark.parametrize("order", ORDERS.values(), ids=ORDERS)
def test_scattered_rows_are_pooled(prints, order, caplog):
    own = [row for step in (1, 2, 3) for row in rows(step, prompts=4)]
    assert prints(lines(order(own))) == prints(lines(own))
    assert "They are pooled" in caplog.text


@pytest.mark.parametrize("form", [lines, table])
def test_packing_changes_no_step(prints, form):
    text, name = form(rows(1), rows(2)), "a.jsonl" if form is lines else "a.csv"
    alone = prints(form(rows(1)), name) | prints(form(rows(2)), name)
    assert prints(gzip.compress(text.encode()), f"{name}.gz") == prints(text, name) == alone


@pytest.mark.parametrize(("resumed", "first"), [(2, 0), (2, 50), (1, 0)])
def test_a_resumed_run_rewrites_its_steps(prints, reader, tmp_path, resumed, first):
    again = [rows(step, admits=0.1, first=first) for step in range(resumed, 4)]
    killed = lines(rows(1), rows(2), rows(3))[:-300]
    found = prints(killed + lines(*again))
    extent = reader.scan(tmp_path / "log.jsonl").extents[-1]
    assert "has this step 2 times" in reader.read(extent).caveats[0].full
    assert found == prints(lines(rows(1))) | prints(lines(*again))


@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
def test_steps_that_a_resumed_run_has_yet_to_reach_are_left_out(prints, name, caplog):
    old, new = ([rows(step, admits=admits) for step in (1, 2, 3, 4)] for admits in (0.9, 0.1))
    written = [row for own in (*old, new[1]) for row in own]
    text = lines(written) if name == "a.jsonl" else json.dumps(written)
    assert prints(text, name) == prints(lines(old[0], new[1]), "b.jsonl")
    assert "resumed at an earlier step: steps 3 to 4" in caplog.text


@pytest.mark.parametrize(
    ("order", "field"),
    [("1a 2a 3a 1b 2b 3b", "rank"), ("1a 2a 1b 3a 2b 3b", None), ("1a 1b 2a 3a 2b 3b", None)],
)
def test_shards_with_the_same_items_are_not_a_restart(prints, order, field):
    def shard(step, name):
        named = {field: name} if field else {}
        return [row | named for row in rows(int(step), admits=0.9 if name == "a" else 0.1)]

    shards = order.split()
    assert prints(lines(*(shard(*own) for own in shards))) == prints(
        lines(*(shard(*own) for own in sorted(shards)))
    )


@pytest.mark.parametrize(
    ("damage", "step", "place"),
    [
        (lambda text: text[:-40], 3, "line 48"),
        (lambda text: text + '{"st', None, "line 49"),
        (lambda text: text.replace('2, "id": "p1"', '2, "id": "p1', 1), 2, "line 25"),
        (lambda text: text.replace('"step": 2, "id": "p1"', '"id": "p1"', 1), 2, "line 25"),
    ],
)
def test_a_bad_line_spoils_only_its_own_step(prints, damage, step, place):
    text = lines(rows(1), rows(2), rows(3))
    whole, found = prints(text), prints(damage(text))
    assert f"log.jsonl, {place}" in found.pop(step)
    assert found == {n: own for n, own in whole.items() if n != step}


def test_a_table_that_ends_in_mid_row_is_not_read_as_blanks(prints):
    text = table(rows(1), rows(2))
    found = prints(text[: text.rindex(",")], "a.csv")
    assert "a.csv, row 33: the file ends in the middle" in found[2]
    assert found[1] == prints(text, "a.csv")[1]


@pytest.mark.parametrize(("form", "name"), [(lines, "a.jsonl"), (table, "a.csv")])
def test_a_growing_file_gives_each_step_once_and_whole(reader, write, form, name):
    text, cursor, given = form(rows(1), rows(2), rows(3)).encode(), None, []
    for size in [*range(0, len(text), 257), len(text)]:
        scan = reader.scan(path := write(name, text[:size]), cursor, final=size == len(text))
        cursor = TypeAdapter(Cursor).validate_json(TypeAdapter(Cursor).dump_json(scan.cursor))
        assert (scan.faults, bool(scan.waiting)) == ([], size < len(text))
        given += scan.extents
    assert [(e.step, e.blocks) for e in given] == [
        (e.step, e.blocks) for e in reader.scan(path).extents
    ]
    assert reader.scan(path, cursor).extents == []


def test_a_file_that_is_written_anew_is_scanned_anew(reader, write):
    first = reader.scan(path := write("a.jsonl", lines(rows(1), rows(2))))
    write("a.jsonl", lines(rows(1), rows(2, admits=0), rows(3)))
    with pytest.raises(Rewritten):
        reader.read(first.extents[1])
    assert [extent.step for extent in reader.scan(path, first.cursor).extents] == [2, 3]


def test_an_extent_can_be_stored(reader, write):
    (extent,), stored = reader.scan(write("a.jsonl", lines(rows(1)))).extents, TypeAdapter(Extent)
    assert stored.validate_json(stored.dump_json(extent)) == extent


def test_the_size_limit_is_for_a_step_and_not_for_its_log(prints, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", len(lines(rows(1))) + 200)
    found = prints(lines(rows(1), rows(2), rows(3, prompts=3)))
    assert "Step 3 of" in found.pop(None)
    assert found == prints(lines(rows(1))) | prints(lines(rows(2)))


def test_a_file_that_unpacks_to_far_more_than_its_size_is_refused(prints):
    bomb = gzip.compress(b'{"step": 1}\n' * 400_000, 6) * 8
    assert "limit of 400 times its size" in prints(bomb, "a.jsonl.gz")[None]


def test_scanning_keeps_no_rows(reader, write):
    path = write("a.jsonl", lines(*(rows(step, padding=10_000) for step in range(16))))
    tracemalloc.start()
    try:
        assert len(reader.scan(path).extents) == 16
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 3
    finally:
        tracemalloc.stop()
