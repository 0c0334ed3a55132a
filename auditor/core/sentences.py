"""The one definition of a sentence, shared by chain cuts, answer finding and embeddings."""

import re

_END = re.compile(r"""[.!?]["')\]*]{0,3}(?=\s)|[。！？]|(?=\n)""")
_LIST_NUMBER = re.compile(r"\W*\d{1,2}\.")
_CONTENT = re.compile(r"\w")
_WORD = re.compile(r"(?<![\w.])(?:(?<![)\]])-)?\d+(?:,\d{3})*(?:\.\d+)?(?!\w)|\w+")


def sentence_spans(text: str) -> list[tuple[int, int]]:
    """(start, end) of each sentence or line, without the whitespace around it.

    A list number such as "2." belongs to the sentence that it opens, and a line with no letter or
    digit (a rule, a code fence) is not a sentence.
    """
    spans = []
    start = 0
    for end in [*(match.end() for match in _END.finditer(text)), len(text)]:
        piece = text[start:end]
        if text[end : end + 1] == " " and _LIST_NUMBER.fullmatch(piece):
            continue
        if _CONTENT.search(piece):
            spans.append((end - len(piece.lstrip()), start + len(piece.rstrip())))
        start = end
    return spans


def conclusion_span(step: str) -> tuple[int, int]:
    """Where a step states its result: its last word or number."""
    words = list(_WORD.finditer(step))
    return words[-1].span() if words else (0, 0)


def conclusion(step: str) -> str:
    return step[slice(*conclusion_span(step))].replace(",", "").lower()
