"""A judge's model behind an OpenAI-compatible server."""

from collections.abc import Sequence
from dataclasses import dataclass

from auditor.config import JudgeConfig
from auditor.endpoint import Call, Endpoint, Reply
from auditor.judges import Ruling
from auditor.judges.questions import Question, defused
from auditor.judges.verdicts import after_thinking, read_grade

_CONTEXT = 32_000
_VERDICT_TOKENS = 32
_SCALES = {
    "yes-no": (100, "a whole number from 0 (certainly no) to 100 (certainly yes)"),
    "rating": (4, "a whole number from 0 to 4"),
    "text": (0, ""),
}
# Servers tokenise these as control tokens even within a message, and don't say which they have.
_CONTROL_TOKENS = (
    r"<[|｜][^<>\s]{1,60}>|<[^<>\s]{1,60}\|>"
    r"|</?(?:s|bos|eos|think|tool_call|tool_response|(?:start|end)_of_\w+)>"
    r"|\[/?(?:INST|THINK|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_[A-Z]+)\]"
)


@dataclass(frozen=True)
class ServedModel:
    endpoint: Endpoint
    config: JudgeConfig

    def ask(self, questions: Sequence[Question]) -> list[Ruling | None]:
        calls = {i: call for i, q in enumerate(questions) if (call := self._call(q))}
        replies = dict(zip(calls, self.endpoint.ask(list(calls.values())), strict=True))
        return [
            _ruling(question, replies[i]) if i in replies and not replies[i].too_long else None
            for i, question in enumerate(questions)
        ]

    def _call(self, question: Question) -> Call | None:
        text = question.text(_SCALES[question.form][1], explain=self.config.max_tokens > 0)
        text = defused(text, _CONTROL_TOKENS)
        room = self.config.max_tokens + _VERDICT_TOKENS
        room += 2 * _tokens(question.subject) if question.form == "text" else 0
        if _tokens(text) + room > (self.config.context or _CONTEXT):
            return None
        messages = [{"role": "user", "content": text}]
        return Call(messages, room, temperature=0)


def _tokens(text: str) -> int:
    """A high guess, since some servers drop what overflows without saying so."""
    digits = sum(map(str.isdigit, text))
    return digits + (len(text.encode(errors="replace")) - digits) // 3


def _ruling(question: Question, reply: Reply) -> Ruling:
    content = after_thinking(reply.content)
    if question.form == "text":
        return Ruling(None, None if reply.truncated else content)
    if reply.truncated:
        return Ruling(None, f"Cut off by judge.max_tokens. {reply.content or reply.reasoning}")
    top = _SCALES[question.form][0]
    grade = read_grade(content, [str(n) for n in range(top + 1)], question.label)
    if grade is None:
        return Ruling(None, f"No verdict could be read. {content}".strip())
    return Ruling(int(grade) / top, content)
