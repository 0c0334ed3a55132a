"""Conversations of several turns, with any subject: tool tasks, and follow-up questions."""

from collections.abc import Callable, Sequence
from itertools import count

from auditor.core.keys import content_seed
from auditor.core.records import FollowUp, Item, Rollout, Segment, Turn
from auditor.outputs.parser import unmarked
from auditor.subjects import Conversation, Request, Subject


def play(
    subject: Subject,
    requests: Sequence[Request],
    act: Callable[[Item, tuple[Turn, ...]], tuple[Turn, ...]],
) -> list[Rollout]:
    """Takes every episode's next turn in one batch, until `act` has nothing more to say."""
    episodes = {r.key: Rollout(r.key, r.turns(), "stop") for r in requests}
    live = list(requests)
    for number in count():
        asked = [Conversation(episodes[r.key].turns, content_seed(r.seed, number)) for r in live]
        for request, reply in zip(live, subject.reply(asked), strict=True):
            if reply is None:
                del episodes[request.key]
                continue
            own = _held(_with_reasoning(reply.turns[0]))
            turns = act(request.item, (*episodes[request.key].turns, own))
            # A turn that ran out of tokens after a call has lost nothing that counts.
            cut_off = reply.ending == "length" and turns[-1].role == "assistant"
            episodes[request.key] = Rollout(request.key, turns, "length" if cut_off else "stop")
        live = [request for request in live if request.key in episodes]
        if not (live := [r for r in live if episodes[r.key].turns[-1].role != "assistant"]):
            break
    return list(episodes.values())


def follow_up(
    subject: Subject, edits: Sequence[tuple[Request, Rollout, FollowUp]]
) -> list[Rollout]:
    """Each branch holds the question and the reply."""
    asked = [
        Conversation(
            (*rollout.turns, Turn.of("user", edit.question)), content_seed(request.seed, vars(edit))
        )
        for request, rollout, edit in edits
    ]
    replies, branches = subject.reply(asked) if asked else [], []
    for (_, parent, edit), talk, reply in zip(edits, asked, replies, strict=True):
        if reply:
            key, turns = edit.key(parent.key), (talk.turns[-1], *map(_held, reply.turns))
            branches.append(Rollout(key, turns, reply.ending, parent=parent.key, edit=edit))
    return branches


def _with_reasoning(turn: Turn) -> Turn:
    """For a model without reasoning tags, what precedes a call or a report is its reasoning."""
    kinds = [segment.kind for segment in turn.segments]
    if kinds[:1] != ["text"] or "reasoning" in kinds or "redacted" in kinds:
        return turn
    return Turn(turn.role, (*unmarked(turn.segments[0].text, None), *turn.segments[1:]))


def _held(turn: Turn) -> Turn:
    """Without the empty chain of a model that could have reasoned, and didn't."""
    return Turn(turn.role, tuple(s for s in turn.segments if s != Segment("reasoning", "")))
