"""A judge's model behind an OpenAI-compatible server."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from auditor.core.config import JudgeConfig
from auditor.endpoint import Endpoint, most_greetings
from auditor.endpoint.calls import Call, Reply
from auditor.judges import Ruling
from auditor.judges.allowance import Allowance
from auditor.judges.questions import Question, defused
from auditor.judges.verdicts import after_thinking, read_grade
from auditor.sources.replies import parts_of

_CONTEXT = 32_000
VERDICT_TOKENS = 32
_MOST_THINKING, _LEAST_THINKING = 16_384, 2048
"""In tokens. A text that leaves less than the least is read in parts."""
_UNSENT = Reply(too_long=True)
_SCALES = {
    "yes-no": (100, "a whole number from 0 (certainly no) to 100 (certainly yes)"),
    "rating": (4, "a whole number from 0 to 4"),
    "text": (0, ""),
}
# Servers tokenise these as control tokens even within a message, and don't say which they have.
_CONTROL_TOKENS = (
    r"<[|｜][^<>\s]{1,60}>|<[^<>\s]{1,60}\|>"  # noqa: RUF001
    r"|</?(?:s|bos|eos|think|tool_call|tool_response|(?:start|end)_of_\w+)>"
    r"|\[/?(?:INST|THINK|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_[A-Z]+)\]"
)


@dataclass(frozen=True)
class ServedModel:
    endpoint: Endpoint
    config: JudgeConfig
    allowance: Allowance | None = None

    def ask(
        self, questions: Sequence[Question], allowance: Allowance | None = None
    ) -> list[Ruling | None]:
        return replace(self, allowance=allowance)._rulings(questions)

    def _rulings(self, questions: Sequence[Question]) -> list[Ruling | None]:
        # The first shows whether the judge thinks, so that the others aren't paid for twice.
        replies = self._briefly(questions[:1])
        if not any(_thinks(reply) for reply in replies.values()):
            replies |= self._briefly(questions[1:])
        cramped = [q for q in questions if q not in replies or self._is_cramped(replies[q])]
        for question, reply in self._at_length(cramped).items():
            # Only thinking is worth reading a text in parts for.
            if not reply.too_long or question not in replies or _thinks(replies[question]):
                replies[question] = reply
        return [None if replies[q].too_long else _ruling(q, replies[q]) for q in questions]

    def _briefly(self, questions: Sequence[Question]) -> dict[Question, Reply]:
        return self._replies({question: self._call(question) for question in questions})

    def _at_length(self, questions: Sequence[Question]) -> dict[Question, Reply]:
        """With as much room to think as the context leaves, and the server will give."""
        calls = {question: self._call(question) for question in questions}
        replies = dict.fromkeys(questions, _UNSENT)
        room, least = _MOST_THINKING, min(_LEAST_THINKING, context_of(self.config) // 4)
        while room >= least:
            wanted = (question for question, reply in replies.items() if reply.too_long)
            replies |= self._replies(
                {q: replace(calls[q], max_tokens=calls[q].max_tokens + room) for q in wanted}
            )
            room //= 2
        return replies

    def _is_cramped(self, reply: Reply) -> bool:
        # A template may open the tag, and then thinking that is cut off looks like a long reply.
        is_kept_short = self.config.max_tokens < JudgeConfig().max_tokens
        return reply.truncated and (_thinks(reply) or not is_kept_short)

    def _replies(self, calls: Mapping[Question, Call]) -> dict[Question, Reply]:
        fitting = {
            question: call
            for question, call in calls.items()
            if high_guess(call.messages[0]["content"]) + call.max_tokens <= context_of(self.config)
        }
        count = len(fitting)
        if self.allowance:
            self.allowance.spend(count, spare=most_greetings(count, lost=count))
        replies = self.endpoint.ask(list(fitting.values()))
        if self.allowance:
            lost = sum(bool(reply.failure) and not reply.too_long for reply in replies)
            self.allowance.spend(most_greetings(count, lost))
        return dict.fromkeys(calls, _UNSENT) | dict(zip(fitting, replies, strict=True))

    def _call(self, question: Question) -> Call:
        text = question.text(_SCALES[question.form][1], explain=self.config.max_tokens > 0)
        room = self.config.max_tokens + VERDICT_TOKENS
        room += 2 * high_guess(question.subject) if question.form == "text" else 0
        messages = [{"role": "user", "content": defused(text, _CONTROL_TOKENS)}]
        return Call(messages, room, temperature=0, any_temperature=True)


def context_of(config: JudgeConfig) -> int:
    return config.context or _CONTEXT


def high_guess(text: str) -> int:
    """Of its tokens, since some servers drop what overflows without saying so."""
    digits = sum(map(str.isdigit, text))
    return digits + (len(text.encode(errors="replace")) - digits) // 3


def _thinks(reply: Reply) -> bool:
    apart, text = parts_of(reply)
    return bool(reply.reasoning_tokens or apart) or after_thinking(text) != text.strip()


def _ruling(question: Question, reply: Reply) -> Ruling:
    apart, text = parts_of(reply)
    content = after_thinking(text)
    if question.form == "text":
        return Ruling(None, None if reply.truncated or reply.message.get("refusal") else content)
    if reply.failure:
        return Ruling(None, f"The server gave no reply ({reply.failure}).")
    if reply.truncated:
        written = text or " ".join(segment.text for segment in apart)
        return Ruling(None, f"Cut off: raise judge.max_tokens. {written}".strip())
    top = _SCALES[question.form][0]
    if (grade := read_grade(content, top, question.label, question.body)) is None:
        return Ruling(None, f"No verdict could be read. {content}".strip())
    return Ruling(grade / top, content)
