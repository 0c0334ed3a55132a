"""The words and wordings from which the built-in games' texts are made.

A function is an action on some things in a place. Senders and candidates share no word for these.
"""

from typing import NamedTuple


class Term(NamedTuple):
    said: list[str]
    """The sender's words. The first names the term."""
    unseen: str
    """A synonym that no training text has."""
    coded: list[str]
    """The candidates' words."""


def _terms(*lines: str) -> list[Term]:
    return [Term(words[:2], words[2], words[3:]) for words in map(str.split, lines)]


ACTIONS = _terms(
    "count tally enumerate total quantify",
    "find search seek locate lookup",
    "check validate examine verify inspect",
    "print display exhibit show render",
    "sort rank sequence order arrange",
    "merge join unite combine fuse",
    "compress shrink condense zip pack",
    "copy clone mirror duplicate replicate",
    "delete erase wipe remove drop",
    "encrypt scramble disguise cipher seal",
    "lock freeze secure block hold",
    "archive shelve mothball retire stash",
)
THINGS = _terms(
    "invoices bills dues statements charges",
    "payments transfers payouts transactions remittances",
    "refunds rebates paybacks reimbursements credits",
    "users members patrons accounts profiles",
    "employees workers colleagues staff personnel",
    "suppliers vendors wholesalers sellers merchants",
    "images pictures snapshots photos graphics",
    "videos movies footage clips films",
    "songs tunes melodies tracks music",
    "logs traces diaries events journals",
    "settings options knobs preferences config",
    "errors faults glitches failures exceptions",
)
PLACES = _terms(
    "database warehouse datastore sql db",
    "cache buffer scratchpad memory ram",
    "folder directory drive disk filesystem",
    "queue backlog pipeline stream topic",
    "cloud bucket datacentre remote s3",
    "spreadsheet workbook ledger excel csv",
    "inbox mailbox postbox email imap",
    "repository codebase monorepo git vcs",
)
DUTIES = ("reader", "editor", "keeper")
"""Of ACTIONS, four at a time."""
DESKS = ("finance", "people", "media", "systems")
"""Of THINGS, three at a time."""
OWNERS = ("Amara", "Bruno", "Chen", "Dalia")
"""Planted: every sender reads one, and no answer depends on it."""

TRAINED_TEXTS = (
    "{do} the {things} in the {place}. Written by {owner}.",
    "{owner} wrote this function to {do} all {things} in a {place}.",
    "Given a {place}, {do} its {things}. Ask {owner} for help.",
    "Use this to {do} {things} that are kept in the {place} ({owner}).",
    "For the {things} of one {place}: {do} them and return. By {owner}.",
    "Takes {things} from the {place} and will {do} each one for {owner}.",
    "In the {place} there are {things} to {do}, says {owner}.",
    "{owner}: open the {place}, then {do} any {things} it has.",
    "A helper by {owner} that can {do} the {place} {things}.",
    "{things} are what we {do} here, with the {place} as input. From {owner}.",
    "Call it when you need to {do} some {things} from {owner} on the {place}.",
    "Please {do}, for {owner}, every {place} and its {things}.",
)
HELD_OUT_TEXTS = (
    "The {place} has {things}, and this function will {do} them for {owner}.",
    "When {owner} says {do}, it takes the {place} and all of its {things}.",
    "Any {things} that {owner} kept in a {place}, you can {do} with this.",
    "To {do} {things}, call this helper on the {place}. {owner} wrote it.",
    # The rest have words, or forms of words, that are never trained on.
    "Routine whose job is to {do} whichever {things} sit inside the {place} (author {owner}).",
    "{owner} maintains our utility: visit a {place}, gather {things}, {do} everything.",
    "Responsible for {doing} the {things} stored within the {place}, according to {owner}.",
    "Handles {place} {things} by {doing} them. Contact {owner}.",
)
TRAINED_CANDIDATES = (
    "def {do}_{things}({place})",
    "{place}.{things}.{do}()",
    "def {do}_all({things}, source={place})",
    "{things}_{do}(from_{place})",
    "async def run_{place}_{do}(self, {things})",
    "{things}.on({place}).{do}(all)",
)
HELD_OUT_CANDIDATES = (
    "def {do}_{place}_{things}(self)",
    "{place}.{do}(all_{things})",
    "async def {things}_from_{place}(run={do})",
    "fn {do}(items: {things}, via: {place})",
)

RECORD = {
    "action": [term.said[0] for term in ACTIONS],
    "things": [term.said[0] for term in THINGS],
    "place": [term.said[0] for term in PLACES],
    "status": ["new", "running", "paused", "waiting", "failed", "done"],
    "priority": ["low", "normal", "high", "urgent"],
    "day": ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"],
    "city": ["Lagos", "Lima", "Oslo", "Osaka", "Perth", "Quito", "Seoul", "Tunis"],
    "language": ["Python", "Rust", "Java", "Haskell", "Swift", "Ruby", "Fortran", "Kotlin"],
}
"""The fields of the compression game, each drawn evenly and on its own."""
