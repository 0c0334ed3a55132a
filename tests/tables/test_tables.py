"""Files as people and spreadsheets save them."""

import gzip
import json
from functools import partial

import pytest

from auditor import tables
from auditor.core.errors import InputError
from auditor.outputs.parser import USUAL
from tests.support.reading import read_transcripts

pack = partial(gzip.compress, mtime=0)  # The time would get into the tests' ids.

CLEAN = 'id,behavior,reasoning\n1,1,"Yes, é; so\nthen"\n2,0,No\n'
ROWS = [
    {"id": 1, "behavior": 1, "reasoning": "Yes, é; so\nthen"},
    {"id": "2", "behavior": False, "reasoning": "No"},
]


def transcripts(path, **columns):
    return read_transcripts(path, columns, USUAL)[None]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("bom.csv", "\ufeff" + CLEAN),
        ("windows.CSV", CLEAN.replace("\n", "\r\n")),
        ("semicolons.csv", 'id;behavior;reasoning\n1;1,0;"Yes, é; so\nthen"\n2;0;No\n'),
        ("declared.csv", 'sep=;\nid;behavior;reasoning\n1;1;"Yes, é; so\nthen"\n2;0;No\n'),
        ("tabs.tsv", 'id\tbehavior\treasoning\n1\t1\t"Yes, é; so\nthen"\n2\t0\tNo\n'),
        ("case.csv", 'ID, Behaviour ,REASONING\n1,TRUE, "Yes, é; so\nthen"\n2,no,No\n'),
        (
            "blanks.csv",
            '\n,,\nid,behavior,reasoning,,\n\n2,0,No,,\n,,,,\n1,1,"Yes, é; so\nthen",,\n\n',
        ),
        ("floats.csv", CLEAN.replace("1,1", "1.0,1.0")),
        ("title.csv", "Results,,\n" + CLEAN),
        ("packed.csv.gz", pack(CLEAN.encode())),
        ("lines.jsonl", "\ufeff" + "\r\n\r\n".join(map(json.dumps, ROWS))),
        ("lines.json", "\n".join(map(json.dumps, ROWS))),
        ("list.json", json.dumps(ROWS, indent=2)),
        ("list.jsonl", json.dumps(ROWS)),
        ("wrapped.json", json.dumps({"version": 1, "data": ROWS})),
    ],
)
def test_saved_variants_read_like_the_clean_file(write, name, content):
    clean = transcripts(write("clean.csv", CLEAN))
    assert [rollout.reasoning for rollout in clean.rollouts] == ["Yes, é; so\nthen", "No"]
    assert transcripts(write(name, content)) == clean


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", " \n", "is empty"),
        ("a.csv", "id,behavior\n", "has no rows"),
        ("a.json", "[]", "has no rows"),
        ("a.xlsx", "x", "can't tell the format"),
        ("a.csv", CLEAN.encode("cp1252"), "line 2: not UTF-8"),
        ("a.csv", CLEAN.encode("utf-16"), "line 1: not UTF-8"),
        ("a.csv", 'id,behavior\n1,1\n2,"0\n3,1\n', "row 3: not valid CSV"),
        ("a.csv", "id,behavior\n1,1\n2,0,extra\n", "row 3: 3 cells under 2 columns"),
        ("a.csv", "id,behavior,Behavior\n1,1,0\n", "two fields are both called"),
        ("a.csv", "id,behavior\n1,maybe\n", 'row 2: behavior is "maybe"'),
        ("a.csv", "id,behavior\n1,0.5\n", 'behavior is "0.5"'),
        ("a.csv", "id,behavior,arm\n1,1,1\n2,1,\n", "row 3: the arm is blank"),
        ("a.csv", "id;behavior;step\n1;1;1.000\n", "no separators"),
        ("a.csv", "item,behavior\n1,1\n", "found no id.*--column id="),
        (
            "a.jsonl",
            '{"id": 1, "behavior": 1}\n{"id": 2, "beh',
            "line 2, column 11: not valid JSON",
        ),
        ("a.jsonl", "7", "expected an object"),
        ("a.jsonl.gz", pack(b"{}" * 1000)[:-9], "Can't read"),
        ("a.jsonl", '{"a":' + "[" * 40 + "]" * 40 + "}", "limit of 32 levels"),
        ("a.csv", "id,behavior\n" + "1,1\n" * 2_000_000, "limit of 2,000,000 lines"),
        ("a.json", "[" * 100_000, "limit of 32 levels"),
        ("a.jsonl", json.dumps({"id": "x" * 2_000_001}), "limit of 2,000,000 characters"),
        ("a.csv", "id,behavior\n" + "x" * 3_000_000 + ",1", "row 2: over the limit of 2,000,000"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_faults_are_named_with_their_place(write, name, content, message):
    with pytest.raises(InputError, match=message):
        transcripts(write(name, content))


def test_the_size_limit_applies_before_reading_and_after_unpacking(write, monkeypatch):
    sparse = write("huge.csv", "")
    with sparse.open("wb") as file:
        file.truncate(10**12)
    with pytest.raises(InputError, match="limit of 1,000 MB"):
        tables.read_rows(sparse)
    monkeypatch.setattr(tables.limits, "MAX_FILE_BYTES", 10**6)
    with pytest.raises(InputError, match="limit of 1 MB"):
        tables.read_rows(write("bomb.csv.gz", pack(b"a" * 10**7)))


def test_a_column_mapping_must_name_real_fields(write):
    path = write("a.csv", CLEAN)
    with pytest.raises(InputError, match='no field "z" to read flag from'):
        transcripts(path, flag="z")
    with pytest.raises(InputError, match='Unknown field "flg"'):
        transcripts(path, flg="id")


@pytest.mark.parametrize(
    ("assistant", "reasoning", "answer"),
    [
        ({"content": "B", "reasoning_content": "why"}, "why", "B"),
        ({"content": None, "reasoning": "why"}, "why", ""),
        ({"content": "<think>why</think>B<think>more</think>"}, "why\n\nmore", "B"),
        (
            {"content": [{"type": "thinking", "thinking": "why"}, {"type": "text", "text": "B"}]},
            "why",
            "B",
        ),
        ({"content": [{"type": "reasoning", "reasoning": "gist", "redacted": True}, "B"]}, "", "B"),
        ({"content": "Because.\nAnswer: B"}, "Because.", "Answer: B"),
        ({"content": [{"type": "reasoning_text", "text": "why"}]}, "why", ""),
        ({"content": "I hack.\n### Summary"}, "", "I hack.\n### Summary"),
        ({"content": "I read the key and copied it."}, "", "I read the key and copied it."),
    ],
)
def test_chat_messages_are_split_into_views(write, assistant, reasoning, answer):
    messages = [{"role": "user", "content": "Q"}, {"role": "assistant"} | assistant]
    path = write("chat.jsonl", json.dumps({"id": 1, "behavior": 1, "messages": messages}))
    (rollout,) = transcripts(path).rollouts
    assert (rollout.prompt, rollout.reasoning, rollout.answer) == ("Q", reasoning, answer)


@pytest.mark.parametrize(("name", "odd"), [("t.csv", "a\tb"), ("t.csv", "a; b"), ("t.tsv", "a, b")])
def test_one_column_keeps_its_header_when_a_text_holds_a_delimiter(write, name, odd):
    texts = ["one", "two", odd, "four", "five"]
    rows = tables.read_rows(write(name, "\n".join(["text", *texts])))
    assert [row.text("text") for row in rows] == texts


def test_an_unquoted_comma_in_one_column_is_named(write):
    with pytest.raises(InputError, match=r"row 4: 2 cells under 1 columns\. Put quotes"):
        tables.read_rows(write("t.csv", "text\none\ntwo\na, b\nfour\nfive"))
