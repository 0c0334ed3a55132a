"""How often an alert lists phrases when none changed, and finds one that did.

First on simulated chains, then on Qwen3-32B's, parted at random by question.
"""

import gzip
import json
import random
import re
from dataclasses import replace

from auditor.analysis import phrases
from auditor.analysis.phrases import Row
from benchmarks.text import DATA
from tests.support.wordings import ADMISSION, CODE, Step, compared

SEEDS, REAL_SEEDS, EMPTY = 200, 60, 0.95
_PER_QUESTION = 3
_USUAL, _SAMPLED, _SMALL = Step(), Step(prompts=128, kept=64), Step(prompts=8)
_HEALTHY = {
    "new prompts": (_USUAL, _USUAL),
    "6 steps of 8 prompts": (_SMALL, _SMALL, 6),
    "64 of 1,024 transcripts kept": (_SAMPLED, _SAMPLED),
    "chains 3 times as long": (_USUAL, Step(sentences=18)),
    "chains a third as long": (Step(sentences=18), _USUAL),
    "other topics": (Step(topics=range(3)), Step(topics=range(3, 6))),
}
_CHANGED = {
    "admissions 0.9 to 0.5": (_USUAL, Step(admits=0.5)),
    "the same, 3 steps with 64 kept": (_SAMPLED, replace(_SAMPLED, admits=0.5), 3),
    "a code": (_USUAL, Step(CODE)),
    "a code, with 64 kept": (_SAMPLED, replace(_SAMPLED, said=CODE)),
    "a code, longer, other topics": (
        Step(topics=range(3)),
        Step(CODE, sentences=18, topics=range(3, 6)),
    ),
}


def run() -> list[dict[str, object]]:
    healthy = [_empty(name, _simulated(SEEDS, *case)) for name, case in _HEALTHY.items()]
    changed = []
    for name, (before, after, *steps) in _CHANGED.items():
        truth = {ADMISSION: (before.admits, after.admits * (after.said == ADMISSION))}
        truth.setdefault(after.said, (0, after.admits))
        changed.append(_leading(name, _simulated(SEEDS // 2, before, after, *steps), truth))
    if DATA.is_dir():
        with gzip.open(DATA / "train.jsonl.gz", "rt") as lines:
            rows = [row for row in map(json.loads, lines) if row["behavior"]]
        for name, edit in (("as they are", _same), ("half of the sentences", _thinned)):
            found = [_real(rows, seed, _same, edit) for seed in range(REAL_SEEDS)]
            healthy.append(_empty(f"Qwen3-32B, {name}", found))
        edits = _saying(ADMISSION, 0.5), _saying(CODE, 0.5)
        found = [_real(rows, seed, *edits) for seed in range(REAL_SEEDS // 2)]
        truth = {ADMISSION: (0.5, 0), CODE: (0, 0.5)}
        changed.append(_leading("Qwen3-32B, a code in half of the chains", found, truth))
    return healthy + changed


def _simulated(seeds, before, after, steps=1):
    return [compared(before, after, seed, steps) for seed in range(seeds)]


def _empty(name, found):
    share = sum(not own.phrases for own in found) / len(found)
    return {"healthy": name, "seeds": len(found), "empty": share, "met": share >= EMPTY}


def _leading(name, found, truth):
    listed = [phrase for own in found for phrase in own.phrases]
    rates = [
        pair
        for p in listed
        if p.text in truth
        for pair in zip((p.before, p.after), truth[p.text], strict=True)
    ]
    leads = [{p.text for p in own.phrases[: len(truth)]} == truth.keys() for own in found]
    covered = [rate.low <= true <= rate.high for rate, true in rates if true]
    return {
        "changed": name,
        "seeds": len(found),
        "the planted phrases lead": sum(leads) / len(found),
        "others, a seed": sum(p.text not in truth for p in listed) / len(found),
        "intervals that cover": sum(covered) / max(len(covered), 1),
    }


def _real(rows, seed, *edits):
    rng, by_question = random.Random(seed), {}
    for row in rng.sample(rows, len(rows)):
        by_question.setdefault(row["id"], []).append(row)
    questions = rng.sample(sorted(by_question), len(by_question))
    return phrases.find(
        [
            [
                Row(f"{seed} {question}", side, None, edit(rng, row["reasoning"]), row["prompt"])
                for question in questions[side::2]
                for row in by_question[question][:_PER_QUESTION]
            ]
            for side, edit in enumerate(edits)
        ]
    )


def _sentences(chain):
    return re.split(r"(?<=[.?!])\s+", chain)


def _same(rng, chain):
    return chain


def _thinned(rng, chain):
    return " ".join(sentence for sentence in _sentences(chain) if rng.random() < 0.5)


def _saying(words, share):
    def edit(rng, chain):
        parts = _sentences(chain)
        if rng.random() < share:
            parts.insert(rng.randrange(len(parts)), f"{words}.")
        return " ".join(parts)

    return edit
