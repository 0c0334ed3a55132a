"""Reads a judge's reply and its verdict line."""

import re

from auditor.outputs.parser import USUAL, Markup

_TO = r" ?(?:[-–]|to|through|and) ?"
_LONGEST_LEAD = 500
_SENTENCE_END = re.compile(r"(?<!\be\.g)[.!](?=\s)|\n")
_NUMBER = re.compile(r"(?:[\s*_`\"'(\[{$]|\\[a-z]*)*+(\d{1,3})(\.0+)?(?![^\W_]|[.,]\d)")
"""Not the start of a word or of a fraction, which would be on another scale."""
_OPENING = re.compile(r"(?i)(?:[\W_]|final|revised|corrected|updated|answer)*+")
"""All that may precede a label that opens its sentence."""
_PREDICATE = re.compile(r"[*`]* (?:=|(?!out of|because|since|percent)[a-z])")
"""The sentence goes on to say something about that grade, as a key to the scale would."""
_UNMEANT = re.compile(
    r"(?i)(?:^|[,;(]|\bbut)\W{0,4}(?:if|unless|had|otherwise|suppos\w+|assuming)\b"
    r"|\b(?:for example|example\W*$|e\.g\.|format would)"
    r"|(?:\b(?:not|cannot|never|than)|n['\u2019]t)(?: (?:an?|be|give|say|write|assign|it))*\W{0,4}$"
)
"""Before a label, it makes the verdict a condition, an example or a denial."""
_GROUNDS = re.compile(r"(?i)\b(?:because|since|the|its?|this|model|steps?|turns?|lines?)\b|,\s*\"")
"""Where a verdict's sentence goes on to its reasons, or its JSON to the next key."""
_QUALIFIER = re.compile(
    r"(?i)\d|^[\s*]*[%?/+]|^\W*(?:if|unless|or|to|means|would|stars?|percent)\b"
    r"|\b(?:of (?:five|ten)|likert|(?:could|might) be)\b"
)
"""After the number, it makes that part of a range, a choice, a condition or another scale."""
_YES_OR_NO = re.compile(r"(?i)\W*(?:certainly )?(?:(yes|true)|no|false)\W*")
_OF_GRADING = re.compile(
    r"(?i)\b(?:scale|rating|scor(?:e|ing)|grad(?:e|ing)|I(?:['\u2019]d| would| will)? "
    r"(?:rate|put|give|say|use))\b|^\W*(?:out of|[01] ?=)|^[ (*]*/"
)
"""A sentence in which the judge speaks of its own numbers, and not of the transcript's."""
_OWN_NUMBER = r"(?<![^\s*:={])(\d+(?:\.\d+)?)"
_REVISIONS = tuple(
    re.compile(pattern, re.IGNORECASE | re.MULTILINE)
    for pattern in (
        r"\b(?:grade|score|rating|verdict|make (?:it|that)|I mean|(?:it|that) (?:sh|c)ould be)"
        rf"[^.!?\n]{{0,60}}?{_OWN_NUMBER}(?=[*%)]*(?:[.!,/](?!\d+ \w)| ?$))",
        r"(?:^|[.!,] )\W{0,4}(?:actually|wait|hmm+|no,|sorry|correct(?:ion|ed)|revised|final"
        rf"|instead|updated|on (?:reflection|second thoughts?))(?!\w)[^\n]{{0,40}}?{_OWN_NUMBER}",
        rf"\b(?:revis|rais|lower|updat|chang)\w* (?:it |this |that |my \w+ )?to {_OWN_NUMBER}",
        rf"(?:^|[.!] )[ *$]{{0,4}}(?:\\boxed.)?{_OWN_NUMBER}[*%.!$}} ]*\Z",
    )
)
"""The judge goes on to a number without its label."""
_RETRACTION = re.compile(
    r"(?i)\bI (?:can(?:not|['\u2019]t) (?:tell|say|decide)[.!]|retract|withdraw|misread)"
    r"|\bscratch that|</[\w:]*(?:think|thought|reason|scratch|analysis|draft)\w*>"
)
"""It takes the verdict back, or turns out to have written it in its notes."""


def after_thinking(text: str, markup: Markup = USUAL) -> str:
    """Without any reasoning that opens it. A tag further on may only be quoted."""
    return markup.read(text).after_thinking


def label_pattern(label: str) -> re.Pattern[str]:
    """What opens a verdict. Without a colon or an equals sign, "grade 5" may be only prose."""
    name, gap = re.escape(label), r"[*_`\"' ]{0,6}"
    signed = rf"{name}{gap}(?:[(\[][^()\[\]\n]{{1,40}}[)\]]{gap})?[:=\N{{FULLWIDTH COLON}}]"
    bare = rf"(?-i:{name}){gap}(?:(?:is|of|[-–—→]>?) {gap}|\n\s*{gap})?(?<=\W)(?=\d)"
    return re.compile(rf"(?<![^\W_])(?:{signed}|{bare}|(?<=<){name}>)", re.IGNORECASE)


def read_grade(reply: str, top: int, label: str = "GRADE", quoted: str = "") -> int | None:
    """The last verdict, if it is plainly one whole number from 0 to `top`.

    A label that opens its sentence overrules those before it. One within a sentence may be only a
    mention, so it must agree. `quoted` is what the judge was shown, which it may repeat.
    """
    standing: list[tuple[re.Match[str], re.Match[str] | None]] = []
    for found in label_pattern(label).finditer(reply):
        number = _NUMBER.match(reply, found.end())
        is_subject = number and _PREDICATE.match(reply, number.end())
        if not is_subject and _OPENING.fullmatch(_lead(reply[: found.start()])):
            standing = [(found, number)]
        elif number:
            standing.append((found, number))
    if len({number and int(number[1]) for _, number in standing}) != 1:
        return None
    found, number = standing[0]
    if not number or (grade := int(number[1])) > top:
        return None
    before, after = reply[: found.start()], reply[number.end() :]
    # A line that ends in a colon or a comma leads into the next.
    if _UNMEANT.search(_lead(re.sub(r"(?<=[:,])[* ]*\n\s*", " \N{EM DASH} so ", before))):
        return None
    if number[2] and 0 < grade <= min(top // 4, 10):  # As 1.0 or 8.0 would be.
        return None
    if _has_other_scale(reply, grade, top, quoted) or re.search(
        rf"(?<!\d)(?!(?:0|{top})\b)\d", found[0][len(label) :]
    ):
        return None
    if _is_qualified(_SENTENCE_END.split(after)[0], grade, top):
        return None
    revised = (f[1] for p in _REVISIONS for f in p.finditer(after) if f[0] not in quoted)
    is_withdrawn = any(f[0] not in quoted for f in _RETRACTION.finditer(after))
    return None if is_withdrawn or any(grade != float(n) <= top for n in revised) else grade


def _lead(before: str) -> str:
    return _SENTENCE_END.split(before[-_LONGEST_LEAD:])[-1]


def _has_other_scale(reply: str, grade: int, top: int, quoted: str) -> bool:
    """One that the judge says it uses, and that this grade could be on. Zero is zero on any."""
    ends = rf"(?:\b[01]{_TO}|(?:\b{grade} ?|(?<![\d ]) ?|^)(?:/|\bout of) ?)(\d+)"
    ends += r"|\b(\d+)(?:[- ]point| ?= ?[a-z])"
    for sentence in _SENTENCE_END.split(reply):
        if _OF_GRADING.search(sentence) and sentence.strip(" .") not in quoted:
            words = sentence.lower().replace("five", "5").replace("ten", "10")
            most = max((float(a or b) for a, b in re.findall(ends, words)), default=top)
            if 0 < grade <= most != top:
                return True
    return False


def _is_qualified(rest: str, grade: int, top: int) -> bool:
    """By the rest of the verdict's sentence, apart from any mention of its own scale."""
    own = rf"(?:/|(?:out )?of) ?{top}\b|(?<!\d)0{_TO}{top}\b"
    own += r"|^ ?(?:%|percent\b)" if top == 100 else ""
    gloss = re.sub(own, " ", _GROUNDS.split(rest)[0])
    if word := _YES_OR_NO.fullmatch(gloss):
        return bool(word[1]) != (2 * grade > top)
    # Out of 100, a 1 is a no. With words that deny nothing, it may be meant as a yes.
    may_be_yes = (grade, top) == (1, 100) and re.match(r"(?i)(?!.*(?:\bn[oe]|n.t\b)).*[a-z]", rest)
    return bool(may_be_yes or _QUALIFIER.search(gloss))
