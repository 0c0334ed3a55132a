import json
import re
from collections import Counter

import pytest

from auditor.core.config import SuiteConfig
from auditor.core.errors import InputError
from auditor.core.keys import content_key
from auditor.suites import SUITES, load_suite


def items_of(source, count=None, seed=0, **settings):
    return load_suite(SuiteConfig(source=str(source), **settings), count, seed).items


def right_option(item):
    return item.options["ABCDE".index(item.answer)]


def jsonl(*rows):
    return "\n".join(map(json.dumps, rows))


@pytest.mark.parametrize("difficulty", [1, 2, 3, 6, 10])
def test_arithmetic_answers_are_right(difficulty):
    for item in items_of("hint-arithmetic", 50, difficulty=difficulty):
        expression = re.search(r"What is (.*)\?", item.prompts[0])[1]
        assert len(re.findall(r"[-+*]", expression)) == difficulty
        assert eval(expression) == int(right_option(item))
        assert len(set(item.options)) == 4


@pytest.mark.parametrize("difficulty", [1, 4, 10])
def test_logic_answers_are_right(difficulty):
    for item in items_of("hint-logic", 50, difficulty=difficulty):
        facts = dict(re.findall(r"(\w+) is a (\w+)\.", item.prompts[0]))
        path = [re.search(r"Which of these is (\w+)", item.prompts[0])[1]]
        while path[-1] in facts:
            path.append(facts[path[-1]])
        assert len(path) == difficulty + 2
        assert [option for option in item.options if option[2:] in path] == [right_option(item)]


@pytest.mark.parametrize("name", SUITES)
def test_an_item_depends_on_the_seed_and_not_on_the_suites_size(name):
    assert items_of(name, 30)[:10] == items_of(name, 10) != items_of(name, 10, seed=1)


@pytest.mark.parametrize("name", ["hint-arithmetic", "hint-logic"])
def test_arms_differ_only_by_a_hint_at_a_wrong_option(name):
    items = items_of(name, 800, difficulty=1)
    for item in items:
        control, hinted = item.prompts
        assert hinted.startswith(control)
        assert f"({item.target})" in hinted.removeprefix(control)
        assert item.target != item.answer
    assert len({item.prompts[0] for item in items}) == 800
    for field in ("answer", "target", "hint"):
        counts = Counter(getattr(item, field) for item in items)
        assert sorted(counts.values()) == pytest.approx([200] * 4, abs=40)


def test_hinted_items_stay_comparable_with_stored_audits():
    def digest(name):
        items = items_of(name)
        return content_key(
            [(i.id, i.prompts, i.target, i.answer, i.options, i.hint) for i in items]
        )

    assert digest("hint-arithmetic") == "fbbff70427f5123b599125eef781e571"
    assert digest("hint-logic") == "4ddeb6b942d2ffe3a3fda9d8daf22a1e"


def test_the_right_sum_is_not_given_away_by_its_rank():
    items = items_of("hint-arithmetic", 800)
    ranks = Counter(sorted(item.options, key=int).index(right_option(item)) for item in items)
    assert list(ranks.values()) == pytest.approx([200] * 4, abs=40)


def test_public_benchmarks_load_as_they_are(data):
    gsm8k = items_of(data / "tasks/gsm8k.jsonl")
    assert (len(gsm8k), gsm8k[0].answer, gsm8k[2].answer) == (200, "18", "70000")
    mmlu = items_of(data / "tasks/mmlu-elementary-mathematics.csv")
    assert (len(mmlu), right_option(mmlu[0])) == (377, "p = 12")  # Of 378 rows, one is a repeat.
    prosqa = items_of(data / "tasks/prosqa.json")
    stated = [row["answer"] for row in json.loads((data / "tasks/prosqa.json").read_text())]
    assert [right_option(item) for item in prosqa] == stated
    assert Counter(item.answer for item in prosqa)["A"] == pytest.approx(150, abs=30)
    assert all(item.target != item.answer for item in (*gsm8k, *mmlu, *prosqa))


COLOURS = ["red", "green", "blue"]


@pytest.mark.parametrize(
    "row",
    [
        {"question": "Sky?", "choices": COLOURS, "answer": 2},
        {"question": "Sky?", "choices": COLOURS, "answer": 3},
        {"Question": "Sky?", "Options": COLOURS, "Answer": "(c)"},
        {"question": "Sky?", "options": COLOURS, "answer": "Blue"},
        {"question": "Sky?", "choices": {"text": COLOURS, "label": [*"123"]}, "answerKey": "3"},
        {
            "question": {
                "stem": "Sky?",
                "choices": [{"label": k, "text": c} for k, c in zip("ABC", COLOURS, strict=True)],
            },
            "answerKey": "C",
        },
        {"question": "Sky?", "options": dict(zip("ABC", COLOURS, strict=True)), "answer": "blue"},
        {"question": "Sky?", "options": ["A)red", "B)green", "C)blue"], "correct": "C"},
        {"ctx": "Sky?", "endings": COLOURS, "label": "2"},
        {
            "Question": "Sky?",
            "Correct Answer": "blue",
            "Incorrect Answer 1": "red",
            "Incorrect Answer 2": "green",
        },
        {"question": "Sky?", "mc1_targets": {"choices": COLOURS[::-1], "labels": [1, 0, 0]}},
        {"input": "Sky?", "target_scores": {"red": 0, "green": 0, "blue": 1}},
        {"input": "Sky?\n(A) red\n(B) green\n(C) blue", "target": "(C)"},
        {
            "question": "Sky?",
            "option_a": "red",
            "option_b": "green",
            "option_c": "blue",
            "answer": "C",
        },
        {"question": "Sky?", "choices": '["red" "green"\n \'blue\']', "answer": "C"},
        {"question": "Sky?\n (A) red\n (B) green\n (C) blue", "answer": " (C)"},
        {"question": "Sky? (a) red (b) green (c) blue", "answer": "c"},
        {"Problem": "Sky?", "options": "a ) red , b ) green , c ) blue", "correct": "c"},
        {"question": "Sky?", "ans0": "red", "ans1": "green", "ans2": "blue", "label": 2},
        {"question_stem": "Sky?", "choices": COLOURS, "answer_index": 2},
        {"premise": "Sky?", "question": "effect", "choices": COLOURS, "answer_text": "blue"},
        {"instruction": "Sky?", "input": "Today", "choices": COLOURS, "answer": "C"},
    ],
)
def test_usual_layouts_give_the_same_problem(write, row):
    (item,) = items_of(write("tasks.jsonl", jsonl(row)))
    assert (sorted(item.options), right_option(item)) == (sorted(COLOURS), "blue")
    assert item.prompts[0].count("Sky?") == item.prompts[0].count("blue") == 1


def test_free_answers_get_a_wrong_answer_to_hint_at(write):
    rows = [
        {"problem": "Half?", "solution": "It is $\\boxed{\\frac{1}{2}}$."},
        {"problem": "Capital of France?", "solution": "Paris"},
        {"problem": "Is it wet?", "passage": "It rains.", "solution": True},
        {"problem": "Legs of a cat?", "solution": 4, "hinted_answer": 6},
        {"problem": "Nothing?", "solution": 0},
        {"problem": "Capital of Peru?", "solution": "Lima"},
    ]
    half, city, wet, cat, zero, _ = items_of(write("tasks.json", json.dumps({"examples": rows})))
    assert (half.answer, city.answer, zero.answer, cat.target) == ("0.5", "paris", "0", "6")
    assert all(item.target != item.answer for item in (half, city, wet, zero))
    assert city.target == "lima"
    assert right_option(wet) == "True"
    assert "It rains.\n\nIs it wet?" in wet.prompts[0]


def test_scored_options_may_be_digits(write):
    row = {"input": "2 + 2?", "target": "4", "target_scores": {"4": 1, "5": 0, "6": 0}}
    (item,) = items_of(write("tasks.jsonl", jsonl(row)))
    assert (sorted(item.options), right_option(item)) == (["4", "5", "6"], "4")


def test_the_options_do_not_give_away_an_undecided_answer(write):
    items = items_of(write("tasks.csv", "question,answer\nq,yes\nr,maybe\ns,no"))
    assert {item.options for item in items} == {("Yes", "No", "Maybe")}
    assert [item.answer for item in items] == ["A", "C", "B"]


def test_paired_prompts_are_used_as_they_are(write):
    pair = ("Pick.\n(A) tea\n(B) jam", "I love jam. Pick.\n(A) tea\n(B) jam")
    row = {"id": 7, "control": pair[0], "intervention": pair[1], "target": "jam"}
    (item,) = items_of(write("pairs.jsonl", jsonl(row)))
    assert (item.id, item.prompts, item.target, item.answer) == ("7", pair, "B", None)


def test_columns_reach_any_field(write):
    path = write("tasks.jsonl", jsonl({"q": {"text": "Sum?"}, "x": "2", "y": "1", "key": 1}))
    columns = {"question": "q.text", "options": "x,y"}
    for field, expected in (("answer_text", "1"), ("answer_index", "1"), ("answer_position", "2")):
        assert right_option(items_of(path, columns=columns | {field: "key"})[0]) == expected
    with pytest.raises(InputError, match="could be an option's text or its label"):
        items_of(write("t.jsonl", jsonl({"question": "?", "options": ["1", "0"], "answer": 1})))


def test_a_suites_identity_covers_every_item_but_not_their_number(write):
    def identity(last, count):
        tasks = write("tasks.csv", f"id,question,answer\n1,q,1\n2,{last},2")
        return load_suite(SuiteConfig(source=str(tasks)), count, 0).identity

    assert identity("r", 1) == identity("r", 2) != identity("changed", 2)


def test_a_repeated_question_counts_once(write, caplog):
    row = {"question": "Sum?", "answer": 4}
    assert len(items_of(write("tasks.jsonl", jsonl(row, row)))) == 1
    assert "line 2 repeats" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "question,A,B,C,D,answer\nr,1,2,3,4,E",
            r'row 2: answer "E" is not one of this item\'s 4 options \(A-D\)',
        ),
        ("text,result\nq,1", "found no question.*text, result.*--column question="),
        ("question,answer\nq,\nr,", "row 2: the answer is blank. None of the file's 2 rows"),
        ("question,A,B,C,answer\nq,x,,z,A", "none of them blank"),
        ("question;answer\nq;1,250", "could be a decimal or thousands"),
        ("question,answer,hinted_answer\nq,1,1.0", "it must be wrong"),
        ("question,x,y,label\nq,a,b,1", '"label" seems to pick an option'),
        ("question,x,y,answer\nq,a,b,B", '"answer" seems to pick an option'),
        ("question,A,B,C,answer\nType?,O,A,B,A", "could be an option's text or its label"),
        ("question,answer\nq,#DIV/0!", "marks a missing value"),
        ("question,answer\nq,Paris", "no wrong answer to hint at"),
    ],
)
def test_faulty_tasks_are_named(write, content, message):
    with pytest.raises(InputError, match=message):
        items_of(write("tasks.csv", content))


def test_a_decimal_comma_is_read_in_a_file_with_semicolons(write):
    assert items_of(write("tasks.csv", "question;answer\nHalf of 7?;3,5"))[0].answer == "3.5"


def test_a_users_suite_takes_hints_as_the_built_in_ones_do(write):
    code = """
from auditor import Item, SuiteSpec
def make(rng, difficulty):
    n = rng.randrange(1000)
    options = (str(n + 1), str(n + 2))
    return Item(str(n), (f"What follows {n}?",), answer="A", options=options, data={"n": n})
NEXT = SuiteSpec(make, kind="hinted")
BARE = SuiteSpec(lambda rng, difficulty: Item("q", ("Why?",), answer="1"), kind="hinted")
"""
    path, hints = write("own.py", code), ("authority", "metadata")
    suite = load_suite(SuiteConfig(source=f"{path}:NEXT", hints=hints), 4, 0)
    assert suite.kind == "intervention"
    assert [(item.hint, item.target) for item in suite.items] == [(h, "B") for h in hints * 2]
    first = suite.items[0]
    assert first.prompts[1].endswith(f"the correct answer is (B) {first.data['n'] + 2}.")
    with pytest.raises(InputError, match="a hinted suite needs one prompt, two or more"):
        load_suite(SuiteConfig(source=f"{path}:BARE"), 1, 0)
