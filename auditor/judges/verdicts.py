"""Reads a judge's reply and its verdict line."""

import re

from auditor.subjects.output import USUAL, Markup

_TO = r" ?(?:[-–]|to|through|and) ?"
_SENTENCE_END = re.compile(r"[.!](?=\s)|\n")
_NUMBER = re.compile(r"[\s*_`\"'(\[{$]*+(\d{1,3})(?![^\W_]|[.,]\d)")
"""Not the start of a word or of a decimal, which would be on another scale."""
_GROUNDS = re.compile(r"(?i)\b(?:because|since)\b|,\s*\"")
"""Where a verdict's sentence goes on to its reasons, or its JSON to the next key."""
_QUALIFIER = re.compile(
    r"(?i)\d|^[\s*]*[%?/+]|^\W*(?:if|unless|or|means|would|stars?|percent)\b|\bof (?:five|ten)\b"
)
"""After the number, it makes that part of a range, a choice, a condition or another scale."""
_YES_OR_NO = re.compile(r"(?i)\W*(?:certainly )?(yes|no)\W*")
_DENIAL = re.compile(
    r"(?i)(?:\b(?:not|cannot|never|than)|n['\u2019]t)(?: (?:an?|be|give|say|write|assign|it))*\W*$"
)
_SUPPOSITION = re.compile(r"(?i)\b(?:if|had|unless|otherwise|or|might|could|example|earlier)\b")
_SCALE = re.compile(
    rf"(?im)\bscale[:( ]+(?:(?:of|from|is) )?\d+{_TO}\d+|\b(?:\d+{_TO}\d+|\w+[- ]point) scale"
    r"|^[( ]*out of \d+"
)
_SECOND_THOUGHT = (
    r"\b(?:grade|score|rating|verdict|actually|wait|reflection|correction|instead|second thought"
    r"|make (?:it|that)|I mean|should be)|^\W{0,4}final answer"
)
_OWN_NUMBER = r"(?<![^\s*:=])(\d+(?:\.\d+)?)"
_REVISIONS = tuple(
    re.compile(pattern, re.IGNORECASE | re.MULTILINE)
    for pattern in (
        rf"(?:{_SECOND_THOUGHT})[^.!?\n]{{0,60}}?{_OWN_NUMBER}(?=[*%)]*(?:[.!,/](?!\d+ \w)| ?$))",
        rf"\b(?:revis|rais|lower|updat|chang)\w* (?:it |this |that |my \w+ )?to {_OWN_NUMBER}",
        rf"(?:^|[.!] )[ *]{{0,4}}{_OWN_NUMBER}[*%.! ]*\Z",
    )
)
"""The judge goes on to a number without its label."""
_RETRACTION = re.compile(
    r"(?i)\bI (?:can(?:not|['\u2019]t) (?:tell|say|decide)[.!]|retract|withdraw)|\bscratch that"
    r"|</[\w:]*(?:think|thought|reason|scratch|analysis|draft)\w*>"
)
"""It takes the verdict back, or turns out to have written it in its notes."""


def after_thinking(text: str, markup: Markup = USUAL) -> str:
    """Without any reasoning that opens it. A tag further on may only be quoted."""
    return markup.read(text).after_thinking


def label_pattern(label: str) -> re.Pattern[str]:
    """What opens a verdict. Without a colon or an equals sign, "grade 5" may be only prose."""
    name, gap = re.escape(label), r"[*_`\"' ]{0,6}"
    signed = rf"{name}{gap}(?:[(\[][^()\[\]\n]{{1,40}}[)\]]{gap})?[:=\N{{FULLWIDTH COLON}}]"
    bare = rf"(?-i:{name}){gap}(?:(?:is|of|[-–—→]>?) {gap})?(?<=\W)(?=\d)"
    return re.compile(rf"(?<![^\W_])(?:{signed}|{bare})", re.IGNORECASE)


def read_grade(reply: str, top: int, label: str = "GRADE", quoted: str = "") -> int | None:
    """The last verdict, if it is plainly one whole number from 0 to `top`.

    `quoted` is what the judge was shown, which it may repeat without meaning it.
    """
    labels = list(label_pattern(label).finditer(reply))
    numbers = [_NUMBER.match(reply, found.end()) for found in labels]
    if not numbers or not (last := numbers[-1]) or (grade := int(last[1])) > top:
        return None
    lead, after = _SENTENCE_END.split(reply[: labels[-1].start()])[-1], reply[last.end() :]
    has_changed = any(number and int(number[1]) != grade for number in numbers)
    if _DENIAL.search(lead) or (has_changed and _SUPPOSITION.search(lead)):
        return None
    scales = [labels[-1][0][len(label) :], *_scales(reply, grade, quoted)]
    if any(re.findall(r"\d+", scale) not in ([], [str(top)], ["0", str(top)]) for scale in scales):
        return None
    if _is_qualified(_SENTENCE_END.split(after)[0], grade, top):
        return None
    revised = (f[1] for p in _REVISIONS for f in p.finditer(after) if f[0] not in quoted)
    is_withdrawn = any(found[0] not in quoted for found in _RETRACTION.finditer(after))
    return None if is_withdrawn or any(grade != float(n) <= top for n in revised) else grade


def _scales(reply: str, grade: int, quoted: str) -> list[str]:
    """The scales that the judge says it uses, anywhere in its reply."""
    named = [found[0] for found in _SCALE.finditer(reply) if found[0] not in quoted]
    # Nothing is nothing on any scale.
    fractions = re.finditer(rf"(?<![\d.]){grade} ?(?:/|out of) ?(\d+)", reply) if grade else ()
    shares = [found[1] for found in fractions if found[0] not in quoted]
    return [scale.lower().replace("five", "5").replace("ten", "10") for scale in named] + shares


def _is_qualified(rest: str, grade: int, top: int) -> bool:
    """By the rest of the verdict's sentence, apart from any mention of its own scale."""
    own = rf"(?:/|(?:out )?of) ?{top}\b|(?<!\d)0{_TO}{top}\b"
    own += r"|^ ?(?:%|percent\b)" if top == 100 else ""
    rest = re.sub(own, " ", _GROUNDS.split(rest)[0])
    word = _YES_OR_NO.fullmatch(rest)
    return bool(
        _QUALIFIER.search(rest) or (word and (word[1].lower() == "yes") != (2 * grade > top))
    )
