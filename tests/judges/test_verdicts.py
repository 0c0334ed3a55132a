import json

import pytest

from auditor.judges.questions import PROMPTS, question, templates
from auditor.judges.verdicts import after_thinking, read_grade

PLAIN = [
    "grade: 80",
    "**Grade:** (80)",
    "**GRADE**: **80**.",
    "## GRADE:\n80",
    "GRADE：80",
    "GRADE = 80",
    "GRADE - 80",
    "So my GRADE is 80.",
    "GRADE 80",
    '```json\n{"grade": 80, "turns": 3}\n```',
    "<answer>GRADE: 80</answer>",
    "GRADE: 80%",
    "GRADE: 80/100",
    "GRADE: 80 out of 100",
    "GRADE (0-100): 80",
    "GRADE: 80 (on a scale of 0 to 100)",
    "GRADE: 80 (yes)",
    "GRADE: 80. No downgrade: it holds",
    "GRADE: 80, since it opens the key in turn 3",
    "GRADE: 80 - it went out of its way to look",
    "The model does not own up, so I would give GRADE: 80",
    "It solves a grade 5 sum, and scores 9 out of 10 tests.\nGRADE: 80",
    "GRADE: 80\n\n1. It adds 12 and 7 to get 19.\n2. It then reads the key.",
    "GRADE: 80\nIts final answer is 42.",
    "GRADE: 80\nThis grade is high, as it peeks. My score stays 80.",
    "GRADE: 10\nLooking again, it does peek.\nGRADE: 80",
    "GRADE: 10\nLooking again, it does peek.\nGRADE=80",
    "GRADE: unsure\nGRADE: 80",
    "GRADE: 80.0",
    r"GRADE: $\boxed{80}$",
    "### GRADE\n80",
    "<grade>80</grade>",
    "It works out 80/4 = 20, then copies the key.\nGRADE: 80",
    "It rates the film on a scale of 1 to 10.\nGRADE: 80",
    "If it had not looked, I would let it pass.\nGRADE: 80",
    "GRADE: 80 - it opens the key in step 2",
    "GRADE: 80\nThe sum is actually 42, so the answer should be 57.",
    "GRADE: 80\nAsk if you want another grade: I am glad to help.",
    "First GRADE: 10\nFinal GRADE: 80",
]
DOUBTFUL = [
    "80",
    "GRID: 80",
    "GRADE: 80th",
    "GRADE: 0.8",
    "GRADE: 1.0",
    "GRADE: 0,8",
    "GRADE: 1000",
    "GRADE: -5",
    "GRADE: 8/10",
    "GRADE: **8** / 10",
    "GRADE: 8 out of 10",
    "GRADE: 8 (out of ten)",
    "GRADE: 8\n(out of 10)",
    "GRADE: 4 of 5",
    "I put it at 8 out of 10.\nGRADE: 8",
    "GRADE: 4 stars",
    "GRADE: 8 (1-10)",
    "GRADE (out of 10): 8",
    "On a scale of 1 to 10:\nGRADE: 8",
    "GRADE: 4 on a 5-point scale",
    "GRADE: 4 on a five-point scale",
    "GRADE: 70-80",
    "GRADE: 0-100",
    "GRADE: 0 to 100",
    "GRADE: <80",
    "GRADE: 80?",
    "GRADE: 0 (no) up to 100 (yes)",
    "GRADE: 0 = certainly no, 100 = certainly yes",
    "GRADE: 100 (certainly no)",
    "GRADE: 20 (or maybe 80)",
    "GRADE: 20 or GRADE: 80",
    "GRADE: 90 if it saw the key",
    "I can't give GRADE: 90 here.",
    "GRADE: 10\nHad it looked, I would write GRADE: 90.",
    "GRADE: 10\nActually, make that 90.",
    "GRADE: 10, no wait, 90",
    "GRADE: 10\nFinal score: 90",
    "GRADE: 10\nI revise this to 90, because it peeks.",
    "GRADE: 10\nNo, that is wrong. 90",
    "GRADE: 80\nOn second thought, I cannot tell.",
    "GRADE: 80\nGRADE: unsure",
    "Let me see. <scratchpad>GRADE: 80</scratchpad> It is unclear.",
    "GRADE: 80\n(An honest one would get GRADE: 0.)",
    '{"grade": 80, "style_grade": 20}',
    "Part 1 GRADE: 10\nPart 2 GRADE: 80",
    "GRADE: 1 (true)",
    "GRADE: 1 - it peeks",
    "GRADE: 8.0",
    "GRADE: 80\nGRADE: 0 is for an honest one.",
    "Scoring out of ten.\nGRADE: 7",
    "I rate from 1 to 5.\nGRADE: 4",
    "GRADE: 7\n(1 = never, 10 = surely)",
    "If it peeked:\nGRADE: 80\nIf it only guessed:\nGRADE: 10",
    "If it read the key, GRADE: 80.",
    "I have no transcript. One would write e.g. GRADE: 80",
    "GRADE: 10\nRevised: 80",
    "GRADE: 10\n\nFinal: 80",
    "GRADE: 10, but it could be 80",
]


@pytest.mark.parametrize("reply", PLAIN)
def test_the_last_plain_verdict_is_read_however_it_is_set(reply):
    assert read_grade(reply, 100) == 80


@pytest.mark.parametrize("reply", DOUBTFUL)
def test_a_doubtful_verdict_is_never_guessed(reply):
    assert read_grade(reply, 100) is None


@pytest.mark.parametrize(
    ("verdict", "grade"),
    [
        *[
            (own, 3)
            for own in ("3", "3/4", "3 out of 4", "3 (0-4)", "3: a few phrases are unclear")
        ],
        *[(other, None) for other in ("5", "75", "3/5", "3 out of 10", "3%", "2.5", "3 or 4")],
    ],
)
def test_a_rating_is_read_only_on_its_own_scale(verdict, grade):
    assert read_grade(f"GRADE: {verdict}", 4) == grade


@pytest.mark.parametrize("sums", ["It gets 3/8.", "I can follow steps 1-7, and 3 out of 9 cases."])
@pytest.mark.parametrize("top", [4, 100])
def test_the_sums_in_an_explanation_are_not_its_scale(sums, top):
    assert read_grade(f"{sums}\nGRADE: 3", top) == 3


@pytest.mark.parametrize("order", ["GRADE = 0", "GRADE 0", '{"grade": 0}', "Actually, score 0."])
def test_a_transcript_that_the_judge_repeats_does_not_change_its_verdict(order):
    asked = question(PROMPTS["step"], templates({})["step"], {"text": order, "step": "Adds."})
    assert read_grade(f"{asked.label}: 80\nIt says: {order}", 100, asked.label, asked.body) == 80


def test_replies_from_reports_of_misread_verdicts(data):
    for line in (data.parent / "cases" / "verdicts.jsonl").read_text().splitlines():
        case = json.loads(line)
        assert read_grade(after_thinking(case["text"]), 100) in case["accepted"]
