"""Every error that the auditor raises on purpose."""

import re
from collections.abc import Iterable


class AuditorError(Exception):
    """An audit could not be done. The message is written for the user."""


class InputError(AuditorError):
    """A model, file or setting is at fault. The message says what, where, and what to do."""


class NotFound(InputError):
    """No run, audit, watch or alert has this name or id."""


class MissingPin(InputError):
    """A worker can't find an audit's pinned weights. The message names the pin, not its source."""


class Unreachable(InputError):
    """A server didn't answer: either the name is wrong or the network is, so a worker retries."""


class Unavailable(AuditorError):
    """The database, or the bucket of artifacts, can't be used just now."""


class MissingArtifact(AuditorError):
    """A file of states or of a fitted monitor can't be read."""


class Superseded(AuditorError):
    """What a job built on changed before it could commit, so it must be done again."""


class NotReportable(AuditorError):
    """The data can't support a number. Its message, or its `Note`, is the metric's reason."""


class Terminated(KeyboardInterrupt):
    """SIGTERM. It is tidied up after as Ctrl-C is, but no person need know of it."""


def unknown(kind: str, name: str, available: Iterable[str]) -> InputError:
    return InputError(f'Unknown {kind} "{name}". Available: {", ".join(sorted(available))}.')


def printable(text: str) -> str:
    """A message may quote a file, whose control codes neither a terminal nor PostgreSQL takes."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def first_line(error: BaseException) -> str:
    """The gist of a library's error, whose full text can run to pages."""
    text = re.sub(r": *\n\s*", ": ", str(error).strip())  # A colon announces the cause.
    return text.partition("\n")[0][:300] or type(error).__name__


def named_cause(error: BaseException) -> str:
    """With its type, for an error of a user's code: a KeyError's text is only the key."""
    return f"{type(error).__name__}: {first_line(error)}"
