"""Finds a run's checkpoints among the branches, tags or commits of a Hub repository."""

import re
from collections import defaultdict

from auditor.checkpoints import hub
from auditor.checkpoints.layouts import step_in
from auditor.checkpoints.sighting import Sighting
from auditor.core.keys import content_key

_STAGE = re.compile(r"stage([0-9]+)")
_TITLES = [
    re.compile(rf"(?<![a-z]){unit}[-_:= ]*([0-9]{{1,9}})\b(?!\.[0-9])", re.IGNORECASE)
    for unit in ("step", "checkpoint", "epoch")
]


def hub_sightings(repository: str) -> list[Sighting]:
    with hub.explained(repository, f"The Hub did not list the revisions of {repository}"):
        commits = hub.in_time(lambda: _named(repository) or _titled(repository))
    return [
        Sighting(step, f"{repository}@{commit}", content_key(commit))
        for step, commit in sorted(commits.items())
    ]


def _named(repository: str) -> dict[int, str]:
    refs = next(hub.pages(f"{repository}/refs"))
    stages: dict[int, dict[int, str]] = defaultdict(dict)
    for ref in sorted(refs["tags"] + refs["branches"], key=lambda r: (len(r["name"]), r["name"])):
        name = ref["name"].replace("/", "-")
        # A bare number is as likely to be a release.
        if not name.isdigit() and (step := step_in(name)) is not None:
            stage = _STAGE.match(name)
            stages[int(stage[1]) if stage else 0].setdefault(step, ref["targetCommit"])
    commits: dict[int, str] = {}
    first = min(filter(None, stages), default=0)
    for number, steps in sorted(stages.items()):
        # A later stage that counts from zero again would be shuffled in among earlier models.
        if number <= first or min(steps) > max(commits):
            commits = steps | commits
    return commits


def _titled(repository: str) -> dict[int, str]:
    history = [commit for page in hub.pages(f"{repository}/commits/main") for commit in page]
    # The Trainer may follow each model with a second commit, of its state: the same model again.
    history.sort(key=lambda commit: commit["title"].endswith(", checkpoint"))
    for pattern in _TITLES:
        commits: dict[int, str] = {}
        for commit in history:  # Newest first, so a resumed run's commit wins.
            if found := pattern.search(commit["title"]):
                commits.setdefault(int(found[1]), commit["id"])
        if commits:
            return commits
    return {}
