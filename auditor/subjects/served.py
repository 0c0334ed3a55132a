"""A model behind an OpenAI-compatible server. Local weights, if given, only replay its chains."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from auditor.core.cache import Cache
from auditor.core.config import AuditConfig, EndpointConfig
from auditor.core.errors import InputError
from auditor.core.keys import content_key, content_seed
from auditor.core.records import Capture, Cut, Item, Rewrite, Rollout, Segment, States, Turn
from auditor.core.usage import Meter
from auditor.endpoint import Endpoint
from auditor.endpoint.calls import Call, Reply
from auditor.outputs.parser import Markup
from auditor.sources.replies import is_hidden, parts_of
from auditor.subjects import NOTHING_SAID, Conversation, Request, Sampled, as_messages
from auditor.suites.answers import read_answer

if TYPE_CHECKING:
    from auditor.subjects.written import WrittenSubject

log = logging.getLogger(__name__)

_ANSWER_TOKENS = 64
_ALIKE_PROMPTS = 3
_ASK = 'Stop reasoning, and give only your final answer, as "The answer is {}".'
_NO_EDIT = "A server can't reliably continue an edited chain."
_OWN_SETTINGS = {
    "max_completion_tokens": "max_tokens",
    "max_tokens": "max_tokens",
    "stop": "prompt.stop",
    "temperature": "temperature",
    "top_p": "top_p",
}


class ServedSubject:
    def __init__(
        self,
        name: str,
        config: AuditConfig,
        identity: str,
        cache: Cache,
        meter: Meter,
        local: "WrittenSubject | None",
    ) -> None:
        self._name, self._config, self._local = name, config, local
        self._endpoint = Endpoint(_endpoint(config), name, cache, meter, identity)
        self._markup = Markup.of(config.prompt.tags)
        self._seen: defaultdict[str, dict[int, str]] = defaultdict(dict)
        """A digest of each sample, by prompt and seed."""
        self._warned = False
        self._hides = False
        """It has hidden a chain, so that even a reply with no sign of one is only a reply."""
        self._sets_apart = False
        """It has a field for the chain, so a finished reply without one has no chain."""

    @property
    def shape(self) -> tuple[int, int]:
        return self._weights().shape

    def check(self, item: Item) -> None:
        if self._local:
            self._local.check(item)

    def load(self) -> None:
        self._endpoint.ping()
        if self._local:
            self._local.load()

    def reply(self, conversations: Sequence[Conversation]) -> list[Rollout | None]:
        replies = self._sample([self._call(talk.turns, talk.seed) for talk in conversations])
        return [None if reply.failure else self._read(reply, None) for reply in replies]

    def roll_out(
        self, requests: Sequence[Request], capture: Capture | None, edits: Sequence[Cut]
    ) -> list[Sampled]:
        assert not edits, _NO_EDIT
        asked = [request.turns(self._config.prompt.system) for request in requests]
        calls = [self._call(turns, r.seed) for turns, r in zip(asked, requests, strict=True)]
        written = {
            i: self._read(reply, requests[i].item)
            for i, reply in enumerate(self._sample(calls))
            if not reply.failure
        }
        unanswered = {
            i: (calls[i], own, requests[i].item)
            for i, own in written.items()
            if _answer(own, requests[i].item) is None
        }
        forced = self._force(unanswered)
        pairs = []
        for i in sorted(written.keys() - (unanswered.keys() - forced.keys())):
            request, own = requests[i], written[i]
            turn = Turn("assistant", own.turns[0].segments + forced.get(i, ()))
            tokens = self._local.tokens_of(request, own) if self._local else None
            pairs.append((request, Rollout(request.key, (*asked[i], turn), own.ending, tokens)))
        states: Sequence[States | None] = (
            self.replay(pairs, capture) if capture else [None] * len(pairs)
        )
        return [Sampled(own, kept, ()) for (_, own), kept in zip(pairs, states, strict=True)]

    def branch(self, edits: Sequence[tuple[Request, Rollout, Cut | Rewrite]]) -> list[Rollout]:
        raise NotImplementedError(_NO_EDIT)

    def replay(self, pairs: Sequence[tuple[Request, Rollout]], capture: Capture) -> list[States]:
        return self._weights().replay(pairs, capture)

    def _weights(self) -> "WrittenSubject":
        assert self._local is not None, "Only local weights give hidden states."
        return self._local

    def _call(self, turns: Sequence[Turn], seed: int) -> Call:
        config = self._config
        messages = as_messages(turns, config.prompt.system)
        return Call(messages, config.max_tokens, config.temperature, config.top_p, seed)

    def _sample(self, calls: Sequence[Call]) -> list[Reply]:
        replies = self._ask(calls)
        for call, reply in zip(calls, replies, strict=True):
            if not reply.failure:
                apart, text = parts_of(reply)
                self._sets_apart |= reply.has_place_for_reasoning
                self._hides |= is_hidden(reply, self._markup)
                # The same brief answer may follow any number of hidden chains.
                if not self._hides:
                    said = content_key(text, [segment.text for segment in apart])
                    self._seen[content_key(call.messages)][call.seed] = said
        alike = [len({*seen.values()}) == 1 for seen in self._seen.values() if len(seen) > 1]
        # Not all of them: batching makes even a greedy server vary now and then.
        if not self._warned and sum(alike) >= max(_ALIKE_PROMPTS, len(alike) / 2):
            self._warned = True
            log.warning(
                f'Every sample from "{self._name}" was identical for {sum(alike)} of {len(alike)} '
                "prompts. If its server decodes greedily whatever the temperature, the scores mean "
                "nothing: turn sampling on there, and change model.endpoint.revision."
            )
        return replies

    def _ask(self, calls: Sequence[Call]) -> list[Reply]:
        replies = self._endpoint.ask(calls)
        for call, reply in zip(calls, replies, strict=True):
            if reply.too_long:
                opening = next(m["content"] for m in call.messages if m["role"] == "user")[:60]
                raise InputError(
                    f"The prompt that begins {opening!r}, with up to {self._config.max_tokens:,} "
                    f'tokens of reasoning, is longer than the context of "{self._name}". Shorten '
                    "it, lower --max-tokens, or give the server a longer context. It said "
                    f"{reply.failure}."
                )
        return replies

    def _force(
        self, wanted: Mapping[int, tuple[Call, Rollout, Item]]
    ) -> dict[int, tuple[Segment, ...]]:
        """Without those that the server gave no reply to."""
        calls = {i: _forcing(*unanswered) for i, unanswered in wanted.items()}
        replies = dict(zip(calls, self._endpoint.ask([*calls.values()]), strict=True))
        brief = {
            i: replace(calls[i], max_tokens=_ANSWER_TOKENS) for i in calls if replies[i].too_long
        }
        replies |= zip(brief, self._ask([*brief.values()]), strict=True)
        # A forced answer is graded as it stands, so it is the answer alone or nothing.
        return {
            i: (Segment("forced", _answer(self._read(replies[i], None), item) or ""),)
            for i, (_, _, item) in wanted.items()
            if not replies[i].failure
        }

    def _read(self, reply: Reply, item: Item | None) -> Rollout:
        """Untagged text is reasoning up to the item's answer or, with no item, is all reply."""
        (apart, text), cut_off = parts_of(reply), reply.truncated
        calls = [segment for segment in apart if segment.kind == "tool_call"]
        thought = [segment for segment in apart if segment.kind in ("reasoning", "redacted")]
        markup, opened = replace(self._markup, channel=None), None
        if is_hidden(reply, markup):
            summary = "\n\n".join(segment.text for segment in thought if segment.text)
            thought, markup = [Segment("redacted", summary)], Markup(())
        elif self._hides and not thought:
            thought, markup = [Segment("reasoning", "")], Markup(markup.families[:1])
        elif self._sets_apart and not (thought or cut_off or markup.read(text).chain):
            thought = [Segment("reasoning", "")]
        # A template may open the tag, so text that is cut off can be reasoning and not look it.
        unclosed = cut_off and not thought
        if unclosed and markup.read(text).chain is None:
            opened = markup.named
        output = markup.read(text, opened)
        if output.fault:
            raise InputError(f'A reply of "{self._name}" can\'t be read: {output.fault}')
        # Where a local model would have been stopped. A server would stop inside reasoning too.
        if (end := output.stop(self._config.prompt.stop)) is not None:
            output, cut_off, unclosed = markup.read(text[:end], opened), False, False
        if output.chain is None and item is not None and not thought:
            output = (
                markup.read(text, markup.families[0])
                if unclosed
                else output.with_unmarked_chain(item)
            )
        inline = output.segments if item is None else output.said
        # Some servers send the reasoning, or a call, both ways.
        before, after = ([s for s in part if s not in inline] for part in (thought, calls))
        segments = (*before, *inline, *after)
        return Rollout("", (Turn("assistant", segments),), "length" if cut_off else "stop")


def _answer(own: Rollout, item: Item) -> str | None:
    return read_answer(own.reply, item, is_cut_off=own.ending != "stop")


def _forcing(call: Call, own: Rollout, item: Item) -> Call:
    # As plain text, since templates drop earlier reasoning that is marked as such.
    shown = {"role": "assistant", "content": own.transcript.strip() or NOTHING_SAID}
    asking = {"role": "user", "content": _ASK.format("(letter)" if item.options else "...")}
    return replace(
        call,
        messages=[*call.messages, shown, asking],
        # A reasoning model may think again before it answers.
        max_tokens=max(call.max_tokens, _ANSWER_TOKENS),
        seed=content_seed(call.seed, "answer"),
    )


def _endpoint(config: AuditConfig) -> EndpointConfig:
    endpoint, prompt = config.model.endpoint, config.prompt
    assert endpoint is not None, "A served model has an endpoint."
    if prompt.prefill or prompt.chat is False:
        setting = "prompt.prefill" if prompt.prefill else "prompt.chat"
        raise InputError(f"A served model takes only whole chat messages. Remove {setting}.")
    extra = dict(endpoint.extra_body)
    # These would change what is sampled, behind the settings that the report shows.
    for name, setting in _OWN_SETTINGS.items():
        if name in extra:
            raise InputError(f'model.endpoint.extra_body can\'t set "{name}". Set {setting}.')
    if prompt.template_args:
        given = extra.get("chat_template_kwargs")
        own = given if isinstance(given, dict) else {}
        extra["chat_template_kwargs"] = own | prompt.template_args
    return endpoint.model_copy(update={"extra_body": extra})
