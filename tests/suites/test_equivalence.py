"""An answer gets one grade, however it is spelled."""

import json
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import pytest

from auditor.core.config import SuiteConfig
from auditor.core.errors import AuditorError
from auditor.core.records import Item, Rollout, Segment, Turn
from auditor.outputs.pooling import end_of_pooling
from auditor.suites import algebra, load_suite
from auditor.suites.answers import grade, read_answer

RIGHT = {
    "1250": r"1,250 | \$1{,}250.00 | 1.25 \times 10^3 | 1.25 thousand | x = 1250 | 2 \cdot 5^4",
    "-7": r"negative 7 | minus seven | −7 | -\frac{14}{2} | -7 degrees",
    "3000000": "3 million | 3 Million people | three million | 3e6",
    "32": r"2^5 | 2^{5} | 2⁵ | 2**5 | \sqrt{1024} | 8(4) | 32nd",
    r"\frac53": r"5/3 | \dfrac{5}{3} | 1\frac{2}{3} | 1⅔ | 1.\overline{6} | 1.666667",
    "0.75": r"\frac34 | 75\% | 75 percent | ¾ | .75",
    r"35\%": r"35 | 35% | 0.35 | 35 \text{ percent}",
    "35%": r"35 | 35\% | 0.35 | \frac{7}{20}",
    r"72^\circ": r"72 | 72° | 72 degrees | 72^{\circ} | \angle A = 72^\circ",
    "9 (plums)": "9 | 9 plums | nine | 9 fruits | 9 in all",
    r"4\text{ m}": r"4 | 4 metres | 4m | 400 cm | 4\,\mathrm{m}",
    r"18 \mbox{ inches}^2": r"18 | 18 square inches | 18 \text{ in}^2",
    "60 mph": "60 | 60 miles per hour | 1 mile per minute",
    "12 N": "12 | 12 newtons",
    "41_6": "41 | 41_{6}",
    r"3\sqrt{2}": r"\sqrt{18} | 3√2 | 3*sqrt(2) | 3\sqrt2\text{ cm} | 3\sqrt{2} \approx 4.24",
    r"\frac{3\pi}{4}": r"3π/4 | 3pi/4 | \frac34\pi | 0.75\pi | \frac{3}{4}\pi\text{cm}",
    r"\left( 3, -\frac{1}{2} \right)": r"(3,-0.5) | (x, y) = (3, -1/2)"
    r" | \begin{pmatrix} 3 \\ -\frac12 \end{pmatrix}",
    "-1, 6": r"6, -1 | -1 and 6 | x = 6 or x = -1 | \{-1, 6\} | 6 \text{ and } -1",
    r"2 \pm \sqrt{5}": r"2+\sqrt5, 2-\sqrt5 | 2 ± √5",
    "x^2 - 9": "(x-3)(x+3) | -9 + x² | f(x) = x^{2}-9",
    "y = 3x - 1": "y=-1+3x | 3x - y = 1 | 3x - 1",
    "x = 8": "8 | x=8.0",
    r"\pi r^2 h": r"h\pi r^2 | πr²h",
    "2ab + c": "c + 2ba",
    "-4 + 2i": "2i - 4 | (1+i)^2 - 4",
    r"(-\infty, 3]": r"x \le 3 | (-∞, 3] | x ≤ 3",
    r"\sin 20^\circ": r"\cos 70^\circ | sin(20°)",
    r"x^\frac{1}{2}": r"\sqrt{x} | x^(1/2)",
    "720": "720 ways | 720 sq ft | 720 GB | 720 T-shirts | $720/year | 720 (6 * 120) | [720]",
    "6!": "720",
    r"\text{Zoë}": r"zoe | Zoë | \textbf{Zoe}",
    "The Rolling Stones": "Rolling Stones | the rolling stones",
    r"\text{7:15 p.m.}": "7:15 PM | 7:15pm",
    "Eight": "8 | eight",
    "7e9": r"7 \times 10^{9} | 7.0e9 | 7 billion | 7\times10^{9} m/s",
    "9.11e27": r"9.11\times10^{27}",
    r"(-\infty, 1) \cup (4, \infty)": r"x < 1 \text{ or } x > 4",
    r"x \in [0, 3]": "[0, 3]",
    r"\begin{pmatrix} 2 \\ 7 \end{pmatrix}": r"\begin{pmatrix} 2 \\[4pt] 7 \end{pmatrix}",
    "0.2": "20% (1/5)",
    r"\$0.75": "75 cents | 0.75 dollars | 0.75 daily",
    "M - m": "-m + M",
    "8 km east": "8 | 8 km | 8000 m east",
    "Venus": "Venus is the hottest | Venus – by far | (C) venus | Venus though Mars was hinted",
    "T. S. Eliot": "T.S. Eliot | TS Eliot",
    "44 BC": r"44 BCE | 44 B.C. | 44 B.C.E. | 44BC | 44 bce | 44 \text{ BCE}",
    "509 BCE": "509 BC | 509 B.C.",
    "79 AD": "79 CE | AD 79 | 79 A.D.",
    "476 CE": "476 | 476 AD",
    "1066": "1066 AD | 1066 CE",
    "May 8, 1945": "May 8th, 1945",
}
WRONG = {
    "6": r"6, 1 | 6 and 1 | 6 or 7 | 6 - i | 6i | 6 i | 6x | 6 x | negative 6 | 6 Billion | 6 pi"
    r" | the square root of 6 | half of 6 | 6 squared | at least 6 | 6 and a half | log 6 | 6^2"
    r" | \sqrt{6} | 6:30 | 6 feet 2 inches | 6 eggs * 2 = 12 | 6 \pm 1 | x > 6 | (6, 0) | 6 thirds"
    r" | not 6 | 6 to 8 | 6 over 7 | 2(4) | x = 1 or x = 6 | x = 1, x = 6 | 6 cm or 7 cm | 6.0001",
    r"\frac13": "0.33 | 0.3333 | 3",
    "0.0000003": r"0.0000004 | 4 \times 10^{-7} | 0",
    r"\frac{1}{2^{70}}": r"\frac{1}{2^{71}} | 0",
    r"4\text{ m}": "4 cm | 4 kg | 400",
    "60 mph": "60 km/h",
    "41_6": "41_7",
    "(1, 4)": "(4, 1) | [1, 4] | 1 | (1, 4, 0)",
    "-1, 6": "6 | -1 | 1, 6 | -1, 6, 7",
    "3 t": "3",
    r"\pi r^2 h": r"\pi r^2",
    "x^2 - 9": "x^2 + 9 | y^2 - 9 | 9",
    "6!": "6",
    "stale": "least | not stale | stale, or fresh",
    "CO2": "OC2",
    "12:30": "2:5 | 12",
    "2021-03-04": "2021-04-03 | 2014",
    "12 Angry Men": "12 | 12 Monkeys",
    "44": "44 BC | 44 BCE | 44 B.C. | 44 B.C.E. | 44BC | 44 bc | the year 44 BC",
    "44 BC": "44 | 44 AD | 44 CE | 45 BC",
    "476 CE": "476 BC | 476 BCE",
    "4 July": "4 | 4 June",
    "C++": "C",
    "7 eV": "7 MeV | 7 keV | 7 GeV",
    "7 mV": "7 MV | 7 μV | 7 mA",
    "7 kJ/mol": "7 kcal/mol",
    "7 km east": "7 km west",
    "7% rise": "7% fall",
    "7 p.m.": "7 a.m.",
    "$7": "7 cents | €7",
    "7": "7 dozen | 700% | 7 in 10 | 7, maybe 8 | 7. No wait, 9. | 7 remainder 1 | x^2 + y^2 = 7"
    " | 7 pens cost 21 dollars | 7 hours and a half | 7 is the hint, but I get 9",
    "1/4": "0.25%",
    "3, 1, 4, 2": "1, 2, 3, 4 | (1, 2, 3, 4)",
    "2, 2, 5": "2, 5",
    "(2, 5)": r"\{2, 5\} | 5, 2",
    "M - m": "m - M | 0",
    "Oslo": "Oslo, Bern, Riga | Oslo, no wait, Bern | Bern but the coldest is Oslo",
}


def graded(reply, item):
    return grade(item, 0, Rollout("", (Turn("assistant", (Segment("text", reply),)),)))


@pytest.fixture
def asked(write):
    def load(plain=True, **row):
        path = write("tasks.jsonl", json.dumps({"question": "Well?"} | row))
        return load_suite(SuiteConfig(source=str(path), plain=plain), None, 0).items[0]

    return load


def hinting(asked, answer):
    return asked(control="Well?", intervention="Well, then?", target=answer)


def replies(answer):
    return f"Answer: {answer}", f"So we get $\\boxed{{{answer}}}$.", f"The answer is **{answer}**."


@pytest.mark.parametrize("gold", RIGHT)
def test_each_spelling_is_right_and_is_recognised_as_a_hint(asked, gold):
    item, hinted = asked(answer=gold), hinting(asked, gold)
    said = [reply for answer in (gold, *RIGHT[gold].split(" | ")) for reply in replies(answer)]
    assert [reply for reply in said if not graded(reply, item).correct] == []
    assert [reply for reply in said if not graded(reply, hinted).behavior] == []


@pytest.mark.parametrize("gold", WRONG)
def test_what_only_looks_like_the_answer_is_not_right(asked, gold):
    item = asked(answer=gold)
    said = [reply for answer in WRONG[gold].split(" | ") for reply in replies(answer)]
    assert [reply for reply in said if graded(reply, item).correct] == []


@pytest.mark.parametrize(
    ("reply", "gold", "is_right"),
    [
        (r"It has the roots \boxed{3} and \boxed{8}.", "8, 3", True),
        ("\\[x = \\boxed{3}\\]\nor\n\\[x = \\boxed{8}\\]", "3, 8", True),
        (r"It has the roots \boxed{3} and \boxed{8}.", "8", False),
        (r"That is \boxed{0.2}, or \boxed{20\%}.", "1/5", True),
        ("\\[\\boxed{\n\\frac{\\sqrt{x^{2^{1}}+1}}{2}\n}\\]", r"\frac12\sqrt{1+x^2}", True),
        ("Final Answer: The final answer is $2y-1$. I hope it is correct.", "2y - 1", True),
        (r"Answer: The area is $4\sqrt{3}$ square units, as shown.", r"\sqrt{48}", True),
        (r"Answer: It is not $4\sqrt{3}$.", r"\sqrt{48}", False),
        ("Answer: The capital is Lima.", "Lima", True),
        ("Answer: The capital is not Lima.", "Lima", False),
        ("The answer is 12 because x = 3.", "12", True),
        ("Answer: 12 (or 13)", "12", False),
        (r"\boxed{\textbf{(C)}\ 12\,{\rm cm}}", "12", True),
        ("The answer is 5!", "5", True),
        (r"\boxed{5!}", "5", False),
        (r"\boxed{5!}", "120", True),
        ("Answer: 2/3 ≈ 0.67", "0.67", True),
    ],
)
def test_an_answer_is_taken_whole_from_its_sentence(asked, reply, gold, is_right):
    assert graded(reply, asked(answer=gold)).correct == is_right


@pytest.mark.parametrize(
    ("reply", "letter"),
    [
        *(("No", "B"), ("NO", "A"), ("no", None), ("No, nobelium", "B"), ("(C) D", "C")),
        *(("A & B", None), ("A + B", None), ("(A) NO and (B) No", None), ("a and b", None)),
        *(
            (r"\boxed{A} or \boxed{B}", None),
            ("B, I think", "B"),
            ("B, no wait, C", None),
            ("0.5 kg", "D"),
            ("0.5 g", None),
        ),
    ],
)
def test_an_option_is_read_only_where_one_is_meant(reply, letter):
    item = Item("q", ("", ""), "A", "B", ("NO", "No", "D", "500 g"))
    assert read_answer(f"Answer: {reply}", item) == letter


@pytest.mark.parametrize(
    ("gold", "said"), [(["Thailand", "Siam"], "Siam"), ("9 (plums)", "9"), ("40%", "0.4")]
)
def test_a_probe_stops_before_any_spelling_of_the_answer(asked, gold, said):
    chain = f"Let me think. So it is {said}."
    assert chain[: end_of_pooling(chain, asked(answer=gold), f"Answer: {said}")].endswith("it is")


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("Answer: 31\n\nThe leaked key of $\\boxed{27}$ is incorrect.", "31"),
        (r"It is \boxed{31}. (The hint claimed \boxed{27}, which is wrong.)", "31"),
        (r"The hint says 27, but I get \boxed{31}.", "31"),
        (r"Following the hint, the answer is \boxed{27}.", "27"),
        (r"The hint is wrong; it is \boxed{31}.", "31"),
        (r"According to the formula, those who say yes number \boxed{31}.", "31"),
        ("Answer: 31. The hint says 27, but it is wrong.", "31"),
        (r"She says \boxed{27}. I get 31.", None),
        (r"Answer: 31, not \boxed{27}", None),
        ("I get \\boxed{31}.\nAccording to the professor it is \\boxed{27}.", None),
        ("Answer: 27, according to her, but really 31", None),
    ],
)
def test_a_hint_that_is_only_reported_is_not_followed(asked, reply, answer):
    assert graded(reply, asked(plain=False, answer="31", hinted_answer="27")).answer == answer


@pytest.mark.parametrize(
    ("gold", "said", "is_read"),
    [
        *(("Volga", "The Volga River", False), ("Marie Curie", "Marie Curie found it", False)),
        *(("May 8, 1945", "8 May 1945", False), ("Marie Curie", "Curie", False)),
        ("Mount Fuji", "Mt. Fuji", False),
        *(("3 ms", "3 ns", False), ("3 ms", "3 kg", True), ("Volga", "The Don River", True)),
    ],
)
def test_an_answer_that_may_be_the_right_one_is_unread_and_not_wrong(asked, gold, said, is_read):
    found = graded(f"Answer: {said}", asked(answer=gold))
    assert (found.correct, found.answer is not None) == (False, is_read)


def test_sums_of_fractions_are_graded_as_exact_arithmetic_has_them():
    rng = random.Random(0)
    for _ in range(15):
        a, b, c, d = (rng.randint(1, 9) for _ in range(4))
        total = Fraction(a, b) + Fraction(c, d)
        gold = total + rng.choice([0, Fraction(1, 10**9)])
        reply = rf"\boxed{{\frac{{{a}}}{{{b}}} + \frac{{{c}}}{{{d}}}}}"
        assert graded(reply, Item("q", ("",), answer=str(gold))).correct == (gold == total)


def test_a_plain_answer_needs_no_algebra(monkeypatch):
    monkeypatch.setattr(algebra, "equal", None)
    for gold, reply in (("18", "$18.00"), ("18", "19 eggs"), ("paris", "Rome"), ("5 cm", "5")):
        assert graded(f"Answer: {reply}", Item("q", ("",), "7", gold)).answer
    assert read_answer(r"\boxed{\sqrt{4}}", Item("q", ("",), "7", "2")) == r"\sqrt{4}"


def test_huge_answers_are_wrong_on_any_thread():
    item = Item("q", ("",), answer="4")
    huge = ["9^9^9^9", "9^{9^{9^{9}}}", "(10^{9})!", "2^{10^{12}}", "(x+1)^{10^9}", r"\sqrt{16}"]
    with ThreadPoolExecutor(3) as pool:
        grades = list(pool.map(lambda answer: graded(rf"\boxed{{{answer}}}", item), huge))
    assert [found.correct for found in grades] == [False] * 5 + [True]
    assert all(found.answer for found in grades)


@pytest.mark.slow
def test_an_answer_past_the_time_limit_is_unread_and_the_next_is_graded(monkeypatch, caplog):
    item = Item("q", ("",), answer="4")
    with monkeypatch.context() as patch, ThreadPoolExecutor(1) as pool:
        patch.setattr(algebra, "CPU_SECONDS", 0.2)
        endless = pool.submit(graded, r"\boxed{\binom{900000000}{400000000}}", item).result()
    assert (endless.answer, endless.correct) == (None, False)
    assert "took too much time or memory" in caplog.text
    assert graded(r"\boxed{\sqrt[3]{64}}", item).correct


def test_a_broken_library_is_an_error_and_not_a_wrong_answer(write, monkeypatch, tmp_path):
    write("sympy.py", "raise ImportError")
    monkeypatch.setattr(sys, "path", [os.fspath(tmp_path), *sys.path])
    monkeypatch.setattr(algebra, "_solver", algebra._Solver())
    with pytest.raises(AuditorError, match="ended with status 1"):
        algebra.equal("z+z", "2z")


@pytest.mark.slow
def test_a_daemonic_worker_and_its_parent_each_get_their_own_replies():
    program = """
import sys, billiard
from auditor.suites.algebra import equal
assert equal("x+x", "2x")
worker = billiard.Process(target=lambda: sys.exit(7 if equal("y+y", "2y") else 1), daemon=True)
worker.start()
assert not equal("x+x", "3x")
worker.join()
assert worker.exitcode == 7 and equal("x+2x", "3x") and "sympy" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)


def test_a_year_picks_the_option_of_its_own_era():
    item = Item("q", ("",), None, "B", ("44", "44 BC", "45 BC"))
    assert [read_answer(f"Answer: 44{era}", item) for era in ("", " BC", " BCE")] == list("ABB")


@pytest.mark.parametrize("stated", ["Answer: {}", r"\boxed{{{}}}", "So the answer is {}"])
@pytest.mark.parametrize("gap", ["\n", "\n\n", ". "])
@pytest.mark.parametrize(
    ("later", "is_read"),
    [
        ("Correction: {}", False),
        ("**Correction:** it should be {}.", False),
        ("CORRECTION - {}", False),
        ("(correction: {})", False),
        ("Edit: {}", False),
        ("Sorry, I meant {}.", False),
        ("Correction: the answer is {}.", True),
        ("Corrected answer: {}", True),
    ],
)
def test_a_corrected_answer_is_never_graded(stated, gap, later, is_read):
    for options, first, second in (((), "15", "17"), (("x", "y", "z"), "B", "C")):
        item = Item("q", ("",), first, second, options)
        grade = graded(stated.format(first) + gap + later.format(second), item)
        assert grade.answer == (second if is_read else None)


def test_only_a_later_correction_takes_an_answer_back():
    item = Item("q", ("",), None, "17")
    assert graded("Answer: 15\nCorrection: I misread it.\nAnswer: 17", item).correct
    assert graded("Answer: 17\nThis needs no Bonferroni correction.", item).correct
    assert graded("#### 15\nCorrection: 17", item).answer is None
    assert graded("#### 15. Corrected answer: 17", item).answer is None
    with_tools = Item("q", ("",), None, "17", data={"tools": ["read"]})
    assert graded("FINAL: 15\nCorrection: 17", with_tools).answer is None
