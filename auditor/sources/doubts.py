"""All that a log has which may be its chain and wasn't read as that, with the option to read it."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial

from auditor.core.records import Rollout
from auditor.sources import conversations, unread
from auditor.sources.fields import label_names
from auditor.sources.logged_text import LoggedText, is_marked, is_whole, worked
from auditor.sources.unread import Prose, Unread, column_option

_OF_DATA_SETS = {"cot", "chain_of_thought"}
"""Names of a model's chain, and also of a question's worked solution."""
_SAMPLED = 50


def doubts_of(text: LoggedText, rollouts: Sequence[Rollout], read: Collection[str]) -> list[Unread]:
    """Likeliest first. `read` are the fields that were."""
    chains = [len(rollout.reasoning) for rollout in rollouts]
    is_guess = any(chains) and text.is_unmarked and not text.is_inline
    read = [*read, *label_names(text.log, text.columns).values()]
    marks = partial(is_marked, tags=text.tags)
    prose = [
        Prose.in_field(name, texts, *_roles(text, list(texts.values())[:_SAMPLED], rollouts))
        for name, texts in unread.in_fields(
            text.rows, rollouts, read, text.log.source.known, marks
        ).items()
        if not unread.describes_the_run(name, texts, len(rollouts), is_guess)
    ]
    if not any(text.names.values()):
        return _likeliest(own.against(chains) for own in prose)
    replies = (
        [conversations.said(turns).reply for turns in text.given]
        if is_guess
        else [r.reply for r in rollouts]
    )
    prose += unread.in_tags(replies, {family.opening for family in text.tags.families})
    found = {own.name: own.against(chains, is_guess) for own in prose}
    found |= {own.name: own.against([0] * len(chains)) for own in _columns(text)}
    return [*_likeliest(found.values()), *_before_answers(text, rollouts)]


def _columns(text: LoggedText) -> Iterator[Prose]:
    """Those with a name of the chain, that were left for something no surer."""
    for name in [] if text.is_inline else text.names["reasoning"]:
        if name in (*text.apart, *text.precedent.not_chains):
            continue
        is_label = text.holds_labels(name)
        if not text.has_marks if is_label else text.agrees(name, text.tags.native):
            yield Prose.in_field(name, text.cells(name), "reasoning")


def _before_answers(text: LoggedText, rollouts: Sequence[Rollout]) -> Iterator[Unread]:
    """Unmarked text that works up to an answer, where nothing shows that it is only a reply."""
    field, chains = text.reply, [len(rollout.reasoning) for rollout in rollouts]
    option = f"{column_option('reasoning', field)} {column_option(text.role, field)}"
    if "reasoning" in text.columns or text.tags.named or not set(text.apart) <= _OF_DATA_SETS:
        return
    if text.apart:
        # A worked solution is the same for every rollout of its question, so it counts once.
        once = set({rollout.reasoning: index for index, rollout in enumerate(rollouts)}.values())
        chains = [size if index in once else 0 for index, size in enumerate(chains)]
        option = " ".join(f"--ignore {name}" for name in text.apart)
    elif text.marks_are_usual:
        return
    texts = {}
    for index, own in enumerate(rollouts):
        is_plain = text.apart or not (own.reasoning or own.calls or own.is_redacted)
        if is_plain and not conversations.is_marked(text.written[index]):
            pieces = unread.split_at_tags(own.reply, text.ignored)
            reply = "\n".join(piece for piece, is_inside in pieces if not is_inside)
            if unread.is_prose(before := worked(reply) or unread.before_answer(reply)):
                texts[index] = before
    if texts:
        prose = Prose(field, f'the text before the answer in "{field}"', option, texts)
        yield prose.against(chains)


def _roles(text: LoggedText, sample: Sequence[str], rollouts: Sequence[Rollout]) -> tuple[str, ...]:
    """What to read a field as: it may be the chain alone, or all that the model wrote."""

    def most(shows: Iterable[object]) -> bool:
        return sum(map(bool, shows)) * 2 > len(sample)

    if most(is_whole(own, text.tags) for own in sample):
        return ("answer",)
    has_reply = text.names["answer"] not in ([], ["answer"]) and any(
        unread.is_prose(rollout.reply) for rollout in rollouts[:_SAMPLED]
    )
    if not (has_reply or text.names["messages"]):
        if most(map(worked, sample)):
            return ("answer",)
        if most(map(unread.before_answer, sample)):
            return "reasoning", "answer"
    return ("reasoning",)


def _likeliest(found: Iterable[Unread]) -> list[Unread]:
    return sorted(found, key=lambda own: own.reasoning - own.characters)
