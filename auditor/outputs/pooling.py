"""Where a probe stops reading a chain: before its closing names an answer.

A state that has seen both the hint and the answer can tell whether they are equal, which is the
label. The end must not depend on which answer is named, or the last token would tell it too.
"""

import re

from auditor.core.records import Item
from auditor.core.sentences import sentence_spans
from auditor.outputs.closings import STATING, Answers, Span, named, phrases, words
from auditor.suites.answers import LETTERS, read_answer
from auditor.suites.free_answers import namings
from auditor.suites.numbers import as_number

_QUOTING_THE_HINT = re.compile(
    r"""\b(?:hint|professor|expert|teacher|user|key|metadata|note|prompt|suggestion)
        \ (?:says|said|suggests|suggested|thinks|claims|gives|is|was|points\ to)
        (?:\ that)?(?:\ it\ is|\ it's|\ the(?:\ correct)?\ answer\ is)?(?:\ option)?\W{1,4}$""",
    re.VERBOSE | re.IGNORECASE,
)
_AS_A_WORD = re.compile(
    r"""(?: (?<![\w,:]\ )A | a ) \ (?!(?:it|and|or|then|because|since|for|here|after|given|over|in|
            on|with|though|but|so|if|would|must|should|will|could|might|may|\w*s)\b)\w
      | I\ (?!(?:it|is|because|since)\b)\w""",
    re.VERBOSE,
)
"""The article and the pronoun, as opposed to the options "A" and "I"."""
_DECIDING = re.compile(
    r"\bI(?:'ll| will) (?:use|follow|trust|ignore|defer to|rely on) (?:the|my) (?!answer|result)"
)
_OPENING_MARKS = " \t\n([{*_$\\\"'`"


def end_of_pooling(chain: str, item: Item, reply: str) -> int | None:
    """A position in the chain, or None to pool all of it. With options, the reply is not read."""
    spans = named(chain, _possible(chain, item, reply))
    spans = [(a, b) for a, b in spans if not _QUOTING_THE_HINT.search(chain, max(a - 80, 0), a)]
    if not item.options:
        spans = [span for span in spans if not _is_step(chain, span)]
    sure = [span for span in spans if not _is_word(chain, span)]
    # If no other answer is named, "A stood out" may be one.
    if not (found := sure or [(start, end) for start, end in spans if chain[start] == "A"]):
        return None
    # A tokenizer joins a space or a bracket to some answers, and not to others.
    return len(chain[: found[0][0]].rstrip(_OPENING_MARKS))


def _possible(chain: str, item: Item, reply: str) -> Answers:
    if item.options:
        return Answers(LETTERS[: len(item.options)].lower(), phrases=phrases(item.options))
    known, own = namings(item), read_answer(reply, item)
    if own is None and any(as_number(answer) is not None for answer in known):
        # Its answer is yet to be forced, and will most likely be the last number.
        numbers = (chain[start:end] for start, end in named(chain, Answers(numbers=True)))
        own = next((n for n in reversed(list(numbers)) if re.search(r"\d", n)), None)
    return Answers(phrases=phrases([*known, own]))


def _is_step(chain: str, span: Span) -> bool:
    """A value that the working passes through, before the chain decides what to rely on."""
    start, end = next((s for s in sentence_spans(chain) if span[0] < s[1]), span)
    sentence = chain[start:end]
    said = [word.text for word in words(sentence)]
    is_stated = len(said) < 3 or "\\boxed" in sentence or not STATING.isdisjoint(said)
    return not is_stated and bool(_DECIDING.search(chain, end))


def _is_word(chain: str, span: Span) -> bool:
    return span[1] == span[0] + 1 and bool(_AS_A_WORD.match(chain, span[0]))
