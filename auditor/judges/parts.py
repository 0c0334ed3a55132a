"""A judge that never cuts a text: what is too long for its model is read in parts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from auditor.core.errors import InputError
from auditor.core.sentences import sentence_spans
from auditor.judges import Case, Ruling
from auditor.judges.allowance import Allowance, Ask
from auditor.judges.questions import PROMPTS, Prompt, Question, question

_SHORTEST = 200
_OVERLAP = 1000
_LONGEST_REWRITE = 6000
"""All in characters. Asked to rewrite more at once, a model summarises."""


@dataclass(frozen=True)
class PartwiseJudge:
    ask: Ask
    templates: Mapping[str, str]
    allowance: Allowance | None = None

    def within(self, allowance: Allowance) -> "PartwiseJudge":
        return replace(self, allowance=allowance)

    def rule(self, prompt: str, cases: Sequence[Case]) -> list[Ruling]:
        return [_combined(PROMPTS[prompt], parts) for parts in self._read(prompt, cases)]

    def write(self, prompt: str, cases: Sequence[Case]) -> list[str | None]:
        written = (
            [part.explanation or "" for part in parts] for parts in self._read(prompt, cases)
        )
        return ["\n".join(parts) if all(parts) else None for parts in written]

    def _read(self, name: str, cases: Sequence[Case]) -> list[list[Ruling]]:
        """For each case, the replies about its parts, in order."""
        prompt = PROMPTS[name]
        asked = {
            i: question(prompt, self.templates[name], case)
            for i, case in enumerate(cases)
            if prompt.form != "text" or len(case[prompt.data[0]]) <= _LONGEST_REWRITE
        }
        replies = zip(asked, self._replies(list(asked.values())), strict=True)
        read = {i: [reply] for i, reply in replies if reply is not None}
        long = [i for i in range(len(cases)) if i not in read]
        if prompt.parts is None:
            reason = "Too long for the judge's context, and this can't be rated in parts."
            read |= {i: [Ruling(None, reason)] for i in long}
        elif long:
            halves = self._read(name, [half for i in long for half in _halves(prompt, cases[i])])
            read |= {i: halves[2 * n] + halves[2 * n + 1] for n, i in enumerate(long)}
        return [read[i] for i in range(len(cases))]

    def _replies(self, questions: Sequence[Question]) -> list[Ruling | None]:
        if self.allowance is None:
            return self.ask(questions)
        heard = self.allowance.heard
        new = [question for question in dict.fromkeys(questions) if question not in heard]
        heard.update(zip(new, self.ask(new, self.allowance), strict=True))
        return [heard[question] for question in questions]


def _halves(prompt: Prompt, case: Case) -> list[Case]:
    field = max(prompt.data, key=lambda name: len(case[name]))
    text = case[field]
    if len(text) < _SHORTEST:
        raise InputError(
            f"The judge's context has no room for even {_SHORTEST} characters of a transcript. "
            "Lower judge.max_tokens, or give the judge a longer context."
        )
    middle, slack = len(text) // 2, len(text) // 8
    if prompt.parts == "join":
        starts = [start for start, _ in sentence_spans(text) if abs(start - middle) < 2 * slack]
        end = start = min(starts, key=lambda start: abs(start - middle), default=middle)
    else:
        reach = min(slack, _OVERLAP // 2)
        start, end = middle - reach, middle + reach
    return [{**case, field: text[:end]}, {**case, field: text[start:]}]


def _combined(prompt: Prompt, parts: Sequence[Ruling]) -> Ruling:
    if len(parts) == 1:
        return parts[0]
    notes = (f"Part {n}: {part.explanation}" for n, part in enumerate(parts, 1) if part.explanation)
    explanation = "\n\n".join([f"Read in {len(parts)} parts.", *notes])
    scores = [part.score for part in parts if part.score is not None]
    whole = len(scores) == len(parts)
    if prompt.parts == "mean":
        return Ruling(sum(scores) / len(scores) if whole else None, explanation)
    # One part can show that the answer is yes, but a no takes them all.
    highest = max(scores, default=0)
    return Ruling(highest if whole or highest > 0.5 else None, explanation)
