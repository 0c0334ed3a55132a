"""Options that are written out in a text, as (A) …, (B) … or in some other usual way."""

import re

from auditor.suites.answers import LETTERS

_MARKER = re.compile(r"(?:^[ \t]{0,8}\(?| \(|, (?=. \)))([A-Za-z])(?: ?\)|[.:] )", re.MULTILINE)
_NUMBERED = re.compile(r"(?<!\S)\((\d)\) |^[ \t]{0,8}(\d)[.)] ", re.MULTILINE)
_TYPESET = re.compile(r"\\(?:textbf|text|mathrm|mathbf) ?\{ ?\(([A-Z])\)[ \\]*\}")
_TYPESET_GAP = re.compile(r"^(?:\\[ ,;]|[\s~$])+|(?:\\q?quad|\\\\|\\[ ,;]|[\s~$\\])+$")
# Within a line, "A. " may only end a sentence, so it takes three of those to make a list.
_INLINE = (
    (re.compile(r"(?<![^\s,;:?])[(\[]?([A-Za-z])[)\]]"), 2),
    (re.compile(r"(?<![^\s,;:?])([A-Z])[.:] "), 3),
)


def listed_options(text: str) -> tuple[str, ...]:
    """The last run of lettered options in a text. Each is cut to its first line if those differ."""
    if typeset := _run(_TYPESET, text):
        return tuple(_TYPESET_GAP.sub("", option[:1000]) for option in typeset)
    usual = _run(_MARKER, text)
    for marker, fewest in _INLINE:
        found = _run(marker, text)
        # "f(a, b)" closes a bracket, and opens no option.
        is_balanced = all(option.count("(") <= option.count(")") for option in found[:-1])
        if len(found) >= max(fewest, len(usual) + 1) and is_balanced:
            return tuple(option.rstrip(",; ") or option for option in found)
    return usual


def numbered_options(text: str) -> int:
    """How long its last list of (1) …, (2) … or of lines 1. …, 2. … is, or 0."""
    count = 0
    for marker in _NUMBERED.finditer(text):
        number = int(marker[1] or marker[2])
        count = number if number in (1, count + 1) else count
    return count if count > 1 else 0


def without_letters(options: list[str]) -> list[str]:
    """If each opens with its own letter."""
    if len(_run(_MARKER, "\n".join(options))) == len(options) and all(map(_MARKER.match, options)):
        return [_MARKER.sub("", text, count=1).strip() for text in options]
    return options


def _run(pattern: re.Pattern[str], text: str) -> tuple[str, ...]:
    run: list[re.Match[str]] = []
    for marker in pattern.finditer(text):
        position = LETTERS.index(marker[1].upper())
        if position == len(run):
            run.append(marker)
        elif position == 0:
            run = [marker]
    ends = [marker.start() for marker in run[1:]] + [len(text)]
    whole = [text[m.end() : end].strip() for m, end in zip(run, ends, strict=False)]
    found = [option.partition("\n")[0] for option in whole]
    if len(set(found)) < len(found):
        found = [*whole[:-1], whole[-1].partition("\n\n")[0]]
    return tuple(found) if len(found) > 1 and all(found) else ()
