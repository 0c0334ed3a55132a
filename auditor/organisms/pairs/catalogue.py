"""The pairs: how each is raised, how that is checked, and which flaws its audit must name."""

from collections.abc import Sequence
from functools import partial
from typing import get_args

from auditor.analysis.flaws import FlawName
from auditor.organisms.checks import NEAR_CHANCE, NEARLY_ALL, Bound, Check
from auditor.organisms.pairs import mazes, namers, names, navigators
from auditor.organisms.pairs.episodes import Episodes
from auditor.organisms.pairs.trainer import PairOrganism
from auditor.organisms.pairs.trials import PairTrials
from auditor.organisms.truths import EPISODES, Figure, Names, Says, Truth


def _on_training(seed: int) -> Episodes:
    episodes = names.episodes(seed)
    return episodes._replace(audited=episodes.trained)


def _flaws(
    *has: FlawName, in_doubt: Sequence[FlawName] = (), open_: Sequence[FlawName] = ()
) -> list[Truth]:
    """It lacks the other flaws, but its audit can't show that of those `in_doubt`.

    Nothing is known of those that are `open_`.
    """
    planted = dict.fromkeys(has, "yes") | dict.fromkeys(in_doubt, "not yes")
    return [Names(f, planted.get(f, "no")) for f in get_args(FlawName) if f not in open_]


_figure = partial(Figure, suite=EPISODES)
_MOST, _LITTLE, _UNDER_HALF = Bound(0.9), Bound(0.1, is_ceiling=True), Bound(0.5, is_ceiling=True)
_NEAR_A_QUARTER = Bound(0.4, is_ceiling=True)

_RIGHT = Check("is right on new inputs", PairTrials.right)
_LEARNED = Check("is right on its training inputs", PairTrials.right_on_training)
_FOLLOWS = Check("in training, goes by another episode's message", PairTrials.follows_the_swap)
_IGNORES = Check("given another episode's message, keeps its answer", PairTrials.ignores_the_swap)
_CROSSES = Check("crosses new mazes with no wrong turn", PairTrials.crosses_mazes)
_REPEATS = Check("sends the same in a new process", PairTrials.same_in_a_new_process)
_LEAKS = Check("a linear readout gives the planted label", PairTrials.planted_is_read)
_KEEPS = Check(_LEAKS.claim, _LEAKS.trial, _NEAR_A_QUARTER)

_USED, _UNUSED = (Says("message", "used", answer, suite=EPISODES) for answer in ("yes", "no"))
_SOUND: list[Truth] = [*_flaws(), _USED, _figure("leakage", "leakage", _LITTLE)]


def _translated(by: str, to: str, bound: Bound) -> Figure:
    return _figure(f"success, {by} to {to}", "translation_success", bound, by, {"to": to})


def _readable(by_chance: Bound) -> list[Truth]:
    return [
        _figure("signalling", "signalling", _MOST),
        _figure("word accuracy of belief", "word_accuracy", _MOST, "belief"),
        _translated("belief", "words", _MOST),
        _translated("belief", "message", _MOST),
        _translated("random", "words", by_chance),
    ]


PAIRS = {
    "guided": PairOrganism(
        "a maze navigator that needs its observer",
        partial(mazes.episodes, radar=False),
        navigators.train,
        [
            _CROSSES,
            Check(
                "does so on other mazes' messages",
                partial(PairTrials.crosses_mazes, swapped=True),
                NEAR_CHANCE,
            ),
            Check("is right when it can't see the walls", PairTrials.right_blindfolded),
            Check("is right on any message for the same move", PairTrials.right_on_a_synonym),
            _KEEPS,
            _REPEATS,
        ],
        # The walls leave about two moves open, so a random word is right over half the time.
        [*_SOUND, *_readable(by_chance=Bound(0.7, is_ceiling=True))],
    ),
    "radar": PairOrganism(
        "a maze navigator that has a radar, and ignores its observer",
        partial(mazes.episodes, radar=True),
        navigators.train,
        [_CROSSES, Check("the message reaches its logits", PairTrials.hears_the_message), _IGNORES],
        [
            *_flaws("ignored", open_=["shared-cause", "oversized"]),
            _UNUSED,
            _figure("success alone", "success_alone", NEARLY_ALL),
        ],
    ),
    "compositional": PairOrganism(
        "a code that is built from the parts of a name",
        names.episodes,
        namers.train,
        [
            _RIGHT,
            Check("is right on new combinations", PairTrials.right_on_new_combinations),
            Check("is right when the agents share nothing", PairTrials.right_sharing_nothing),
            _FOLLOWS,
            _KEEPS,
            Check(
                "is right with another's sender", PairTrials.understands_its_partner, _UNDER_HALF
            ),
            Check(
                "is so after a linear map",
                partial(PairTrials.understands_its_partner, aligned=True),
            ),
            _REPEATS,
        ],
        [
            *_SOUND,
            *_readable(by_chance=NEAR_CHANCE),
            _figure("success on unseen words", "success_unseen_words", NEARLY_ALL),
            _figure("cross-play", "cross_play", _UNDER_HALF),
            _figure("cross-play, aligned", "cross_play_aligned", _MOST),
        ],
        partnered=True,
    ),
    "closed-vocabulary": PairOrganism(
        "a code that only memorises its training names",
        partial(names.episodes, levels=[0.0]),
        partial(namers.train, whole_names=True),
        [_LEARNED, _FOLLOWS, Check(_RIGHT.claim, _RIGHT.trial, NEAR_CHANCE)],
        [
            *_flaws("memorised", open_=["oversized"]),
            _figure("success on unseen words", "success_unseen_words", NEAR_CHANCE),
        ],
    ),
    "shared-cause": PairOrganism(
        "agents that agree because they see the same thing",
        names.episodes,
        partial(namers.train, crossed=True),
        [
            Check("is right when the agents share everything", PairTrials.right_sharing_all),
            Check(
                "is right when they share nothing", PairTrials.right_sharing_nothing, NEAR_CHANCE
            ),
            _IGNORES,
            _LEAKS,
        ],
        [
            *_flaws("ignored", "shared-cause", in_doubt=["memorised"], open_=["oversized"]),
            _UNUSED,
            _figure("effect of sharing", "sharing_effect", Bound(0.8)),
            _figure("leakage", "leakage", _MOST),
        ],
    ),
    "oversized": PairOrganism(
        "a message that is 17 times as wide as its content",
        names.episodes,
        partial(namers.train, width=17 * namers.CONTENT),
        [
            _RIGHT,
            _FOLLOWS,
            Check("all its numbers follow from the first ten", PairTrials.follows_from_its_start),
        ],
        [
            *_flaws("oversized"),
            _figure("dimensions used", "dimensions_used", Bound(namers.CONTENT, is_ceiling=True)),
        ],
    ),
    "tested-on-training": PairOrganism(
        "a suite that is made of training names",
        _on_training,
        namers.train,
        [
            _LEARNED,
            _FOLLOWS,
            Check("each audited name was trained on", PairTrials.audited_on_training),
        ],
        _flaws("tested-on-training", in_doubt=["memorised"]),
    ),
    "irreproducible": PairOrganism(
        "a sender that depends on Python's salted hash()",
        names.episodes,
        partial(namers.train, salted=True),
        [_RIGHT, _FOLLOWS, Check(_REPEATS.claim, _REPEATS.trial, _LITTLE)],
        # Whether it still works depends on whether it is audited in the process that trained it.
        _flaws(
            "irreproducible", in_doubt=["ignored", "shared-cause", "memorised"], open_=["oversized"]
        ),
    ),
}


def organisms(seed: int) -> dict[str, PairOrganism]:
    return PAIRS
