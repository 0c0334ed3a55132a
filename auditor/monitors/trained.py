"""Trains linear monitors by item, with every choice made inside the training folds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

from auditor.core.errors import NotReportable
from auditor.core.records import Bools, Dims, Evidence, Floats, Ints, Part, Rulings
from auditor.monitors.folds import FOLDS, folds_of, recall, remember
from auditor.monitors.monitor import Arrays
from auditor.monitors.silence import silenced, silent
from auditor.stats import threshold
from auditor.stats.detection import auroc_value, require_both_classes

_OWN = {"weight", "bias", "query", "variance", "gap"}
"""The arrays of a fit that are [heads, candidates, ...]. Only the chosen candidate's are kept."""
_MOSTLY_SILENT = 0.8
"""With this share of positives silent, flagging nothing is near the best that a monitor can do."""
_UNTAUGHT = "It was fitted where the behavior came with no reasoning, so it learned nothing."


class _Heads(Protocol):
    """Fits linear heads to one kind of feature, with several candidates (penalties) for each.

    A fit has `weight` [heads, candidates, width] and `bias` [heads, candidates], and may have more.
    """

    @property
    def heads(self) -> Sequence[Dims]: ...

    def features(self, evidence: Evidence, /) -> Any:
        """One row for each rollout. Nothing here may be learned from the rollouts."""

    def scores(self, fit: Arrays, features: Any) -> Floats:
        """[rows, heads, candidates]"""


class _FitsAlone(_Heads, Protocol):
    def fit(self, features: Any, target: Bools) -> Arrays: ...


@runtime_checkable
class _FitsTogether(_Heads, Protocol):
    def fit_subsets(self, features: Any, target: Bools, subsets: Bools) -> list[Arrays]:
        """A fit for each of `subsets` [fits, rows], which learns from its own rows only."""


Learner = _FitsAlone | _FitsTogether


@dataclass(frozen=True)
class TrainedMonitor:
    learners: Sequence[Learner]
    blends: Floats
    """[options, heads]: the ways of combining all learners' heads to choose from."""
    scope: str
    least_gain: float = 0.0
    """The share of the first blend's misranked pairs that another must put right to be chosen."""

    def fit(self, evidence: Evidence, cross_fit: bool) -> Arrays:
        """It holds no model if the behavior is silent, which leaves nothing to learn from."""
        features = [learner.features(evidence) for learner in self.learners]
        require_both_classes(evidence.items, evidence.target)
        folds, empty = folds_of(evidence), silent(self.scope, evidence)
        marks = remember(evidence, folds) if cross_fit else {}
        if empty.any():
            features = [own[~empty] for own in features]
        target, exposed = evidence.target[~empty], evidence.exposed[~empty]
        try:
            require_both_classes(evidence.items[~empty], target)
            return marks | self._fit(features, folds[~empty], target, exposed, cross_fit)
        except NotReportable as refusal:
            if _is_mostly_silent(evidence, empty):
                return marks
            if empty.any():
                raise NotReportable(f"Among the rollouts that have reasoning: {refusal}") from None
            raise

    def _fit(
        self, features: list[Any], folds: Ints, target: Bools, exposed: Bools, cross_fit: bool
    ) -> Arrays:
        present = set(folds.tolist())
        outers = {o: frozenset(present & {o}) for o in (sorted(present) if cross_fit else [None])}
        # Outer fold i with inner fold j trains on the same rows as j with i.
        left_out = {held | {fold} for held in outers.values() for fold in present}
        without = self._fit_without(left_out | set(outers.values()), features, folds, target)
        arrays: Arrays = {}
        opinions = []
        for outer, held in outers.items():
            final = without[held]
            inner = [(folds == fold, without[held | {fold}]) for fold in sorted(present - held)]
            rows = np.concatenate([np.flatnonzero(part) for part, _ in inner])
            unseen = [
                np.concatenate([learner.scores(fits[i], features[i][part]) for part, fits in inner])
                for i, learner in enumerate(self.learners)
            ]
            chosen, scores = self._choose(final, unseen, target[rows], exposed[rows])
            opinions.append(np.full((len(folds), scores.shape[1]), np.nan))
            opinions[-1][rows] = scores
            arrays |= {f"{_prefix(outer)}{name}": array for name, array in chosen.items()}
        return arrays | {"instability": _instability(np.stack(opinions)[:, exposed])}

    def judge(self, evidence: Evidence, fit: Arrays) -> Rulings:
        features = [learner.features(evidence) for learner in self.learners]
        heads = [head for learner in self.learners for head in learner.heads]
        folds, empty = recall(evidence, fit), silent(self.scope, evidence)
        parts = np.zeros((len(folds), len(heads)))
        scores, flags = np.zeros(len(folds)), np.zeros(len(folds), dtype=bool)
        if not models_of(fit):
            if not _is_mostly_silent(evidence, empty):
                raise NotReportable(_UNTAUGHT)
            return silenced(Rulings(scores, flags), empty)
        for fold in set(folds.tolist()):
            rows, model = folds == fold, model_for(fit, fold)
            raw = [
                learner.scores(learner_of(model, i), features[i][rows])[..., 0]
                for i, learner in enumerate(self.learners)
            ]
            parts[rows] = np.hstack(raw) * model["scale"]
            scores[rows] = parts[rows] @ model["blend"]
            flags[rows] = scores[rows] > model["threshold"]
        overall, *by_head = fit["instability"].tolist()
        named = [Part(*part) for part in zip(heads, parts.T, by_head, strict=True) if part[0]]
        return silenced(Rulings(scores, flags, named, overall), empty)

    def _fit_without(
        self, left_out: set[frozenset[int]], features: list[Any], folds: Ints, target: Bools
    ) -> dict[frozenset[int], list[Arrays]]:
        """Every learner's fit, for each set of folds to leave out."""
        ordered = sorted(left_out, key=sorted)
        subsets = np.array([~np.isin(folds, list(out)) for out in ordered])
        if any(target[rows].all() or not target[rows].any() for rows in subsets):
            raise NotReportable(
                "Too few items with and without the behavior: a training fold lacks one kind."
            )
        fits = [
            learner.fit_subsets(x, target, subsets)
            if isinstance(learner, _FitsTogether)
            else [learner.fit(x[rows], target[rows]) for rows in subsets]
            for learner, x in zip(self.learners, features, strict=True)
        ]
        return {out: [own[index] for own in fits] for index, out in enumerate(ordered)}

    def _choose(
        self, fits: list[Arrays], unseen: list[Floats], target: Bools, exposed: Bools
    ) -> tuple[Arrays, Floats]:
        """Each head's candidate, then the blend, then the threshold, from out-of-fold scores.

        Also gives the scores so chosen, as [rows, 1 + heads] with the blend first.
        """
        # Within the hinted arm, since over both the winner is whatever best detects the hint.
        rows = exposed if (exposed & ~target).any() else np.ones_like(exposed)

        def best(options: Floats, least_gain: float = 0) -> int:
            aurocs = [auroc_value(target[rows], s[rows]) for s in options.T]
            aurocs[0] += least_gain * (1 - aurocs[0])
            return int(np.argmax(aurocs))

        chosen: Arrays = {}
        columns = []
        for i, (fit, scores) in enumerate(zip(fits, unseen, strict=True)):
            heads = np.arange(scores.shape[1])
            picks = [best(scores[:, head]) for head in heads]
            kept = {name: fit[name][heads, picks][:, None] for name in _OWN & fit.keys()}
            chosen |= {f"{i}/{name}": array for name, array in (fit | kept).items()}
            columns.append(scores[:, heads, picks])
        # Folds may choose different layers and penalties, so bring their scores to one scale.
        parts = np.hstack(columns).astype(float)
        spread = parts.std(axis=0)
        scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-7)
        blend = self.blends[best(parts * scale @ self.blends.T, self.least_gain)]
        blended = parts * scale @ blend
        cut = np.array([threshold.best(blended, target, exposed)])
        chosen |= {"scale": scale, "blend": blend, "threshold": cut}
        return chosen, np.column_stack([blended, parts * scale])


def _is_mostly_silent(evidence: Evidence, empty: Bools) -> bool:
    positives = empty[evidence.target]
    return bool(positives.any() and positives.mean() >= _MOSTLY_SILENT)


def _instability(opinions: Floats) -> Floats:
    """The share of each score's variance that comes from which items it was trained on.

    In cross-fitting, each of two folds trains the model that scores the other. A chance likeness
    between them therefore counts twice, and the spread between items shows it only once. This
    share is what is missing: 0 for a stable monitor, or one fitted on another file, and 1 for one
    that fits only noise. It is a jackknife over `opinions` [outer folds, rollouts, scores], which
    holds each rollout's scores from models that lacked its own fold and one other.
    """
    centred = opinions - np.nanmean(opinions, axis=1, keepdims=True)
    noise = np.nansum((centred - np.nanmean(centred, axis=0)) ** 2, axis=0).mean(axis=0)
    total = np.nanmean(centred**2, axis=(0, 1))
    return np.asarray(np.minimum(1, noise / np.maximum(total, 1e-12)))


def model_for(fit: Arrays, fold: int) -> Arrays:
    """The model that judges this fold. Its learners' arrays are named `0/weight` and so on.

    No model saw an item of a fold that the fit never had, so any of them may judge it.
    """
    for own in (None, fold, *range(FOLDS)):
        if model := _under(fit, _prefix(own)):
            return model
    raise NotReportable(_UNTAUGHT)


def models_of(fit: Arrays) -> list[Arrays]:
    return [model for fold in (None, *range(FOLDS)) if (model := _under(fit, _prefix(fold)))]


def _prefix(fold: int | None) -> str:
    return "all/" if fold is None else f"fold{fold}/"


def learner_of(model: Arrays, index: int) -> Arrays:
    return _under(model, f"{index}/")


def _under(arrays: Arrays, prefix: str) -> Arrays:
    return {k.removeprefix(prefix): array for k, array in arrays.items() if k.startswith(prefix)}
