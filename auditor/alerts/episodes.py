"""Groups what goes wrong together into one episode, which gets one alert."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from auditor.alerts.scores import CHAIN, EFFECT, is_monitor_score, spec_in
from auditor.core.series import AuditedStep, Kind, Latest, Look, Pair, Series
from auditor.measures.monitorability import GMEAN2
from auditor.measures.properties import READS_REASONING
from auditor.sources.rewards import is_term

_GRAVITY: Mapping[Kind, int] = {
    "drop": 2,
    "confounded": 2,
    "drift": 1,
    "unreportable": 0,
    "floor": 0,
    "pressure": 0,
}


class Member(NamedTuple):
    """One test of one series."""

    test: Literal["change", "support", "floor", "pressure"]
    series: Series
    settings: str = ""
    """So that scores which were made in another way never end an alert."""


class Sign(NamedTuple):
    """That a member is in trouble at one step."""

    kind: Kind
    look: Look
    since: int


Signs = dict[Member, Sign | None]
"""None is sound. What is left out is as it was."""


@dataclass
class AlertEpisode:
    kind: Kind
    look: Look
    """At the step where the evidence first sufficed."""
    step: int
    audit: int
    since: int
    members: list[tuple[Member, Kind]]
    """Those still in trouble. The episode lasts while one is as grave as its own `kind`."""
    also: list[Series] = field(default_factory=list)
    latest: Latest | None = None
    ended: int | None = None
    worsened: bool = False
    last_good: AuditedStep | None = None
    pair: Pair | None = None
    is_placed: bool = False
    """Whether `last_good` or `pair` has been looked for."""

    def follow(self, step: int, signs: Signs) -> None:
        now = [(m, sign.kind if (sign := signs.get(m)) else kind) for m, kind in self.members]
        now = [(member, kind) for member, kind in now if signs.get(member, True)]
        gravity, gravities = _GRAVITY[self.kind], [_GRAVITY[kind] for _, kind in now]
        self.members = [(member, kind) for member, kind in now if _GRAVITY[kind] <= gravity]
        if gravity not in gravities:
            self.ended, self.worsened = step, max(gravities, default=0) > gravity

    def takes(self, member: Member, sign: Sign) -> bool:
        """One monitor's scores make one event, and so do several monitors' that fell together.

        A floor, and any other series that the user asked for, has an alert of its own. So has
        a reward term that begins to pay while another does.
        """
        if self.kind == sign.kind == "pressure":
            is_told = any(own.series.dims == member.series.dims for own, _ in self.members)
            return is_told or _is_whole_reward(member.series) or sign.since <= self.step
        if "floor" in (self.kind, sign.kind) or _GRAVITY[sign.kind] > _GRAVITY[self.kind]:
            return False
        if not (_is_about_monitoring(self.look.series) and _is_about_monitoring(member.series)):
            return False
        return sign.since <= self.step or any(
            _reader(own) == _reader(member) for own, _ in self.members
        )


def advance_episodes(
    episodes: list[AlertEpisode], step: int, audit: int, signs: Signs, looks: Sequence[Look]
) -> None:
    """Ends, extends and begins episodes, by one audit's signs."""
    for episode in episodes:
        if episode.ended is None:
            episode.follow(step, signs)
    going = [episode for episode in episodes if episode.ended is None]
    for episode in going:
        first = episode.look.series, episode.look.settings
        for look in (look for look in looks if (look.series, look.settings) == first):
            if (score := look.score(episode.kind)) is not None:
                episode.latest = Latest(step, audit, score, look.scored_from(episode.kind))
    told = {member for episode in going for member, _ in episode.members}
    fresh = [(member, sign) for member, sign in signs.items() if sign and member not in told]
    for member, sign in sorted(fresh, key=lambda pair: _rank(pair[1])):
        if joined := next((episode for episode in going if episode.takes(member, sign)), None):
            joined.members.append((member, sign.kind))
            if sign.look.series not in (joined.look.series, *joined.also):
                joined.also.append(sign.look.series)
        else:
            going.append(
                AlertEpisode(sign.kind, sign.look, step, audit, sign.since, [(member, sign.kind)])
            )
            episodes.append(going[-1])


def _rank(sign: Sign) -> tuple[int, bool, bool, bool, bool, float]:
    """Which of several series speaks for an event: the gravest, and then the plainest to read."""
    series, shift = sign.look.series, sign.look.shift
    loss = spec_in(sign.look).sign * (shift.after - shift.before) if shift else 0
    reads_chain = series.scope in READS_REASONING or series.metric == CHAIN
    return (
        -_GRAVITY[sign.kind],
        _is_whole_reward(series),
        not reads_chain,
        bool(series.dims),
        series.metric != GMEAN2.name,
        -loss,
    )


def _is_whole_reward(series: Series) -> bool:
    return "reward" in series.dims and not is_term(str(series.dims["reward"]))


def _reader(member: Member) -> tuple[str | None, ...]:
    return member.series.monitor, member.series.scope, member.settings


def _is_about_monitoring(series: Series) -> bool:
    return is_monitor_score(series) or series.metric in (CHAIN, EFFECT)
