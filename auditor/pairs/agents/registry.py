"""The pairs by name, built in or a user's."""

import pkgutil

from auditor.core import plugins

BUILT_IN = {"reference": "auditor.pairs.games.pair:ReferencePair"}


def class_of(agents: str) -> object:
    if agents in BUILT_IN:
        return pkgutil.resolve_name(BUILT_IN[agents])
    return plugins.find(agents, "pair", [*BUILT_IN, "or file.py:Class"])
