"""Downloads the needed files of one Hub revision, and explains the Hub's refusals."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from auditor.checkpoints.verify import PROJECTION
from auditor.errors import InputError, Unreachable, first_line

_SETTINGS = ["*.json", "*.txt", "*.jinja", "*.model", "*.tiktoken"]
_OTHER_FORMATS = ["onnx/*", "openvino/*", "original/*", "metal/*", "checkpoint-*/*", "runs/*"]
# Everything that the Hub's client accepts matches, so no id can pass for a mere path.
_REPOSITORY = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")


def is_repository(name: str) -> bool:
    return bool(_REPOSITORY.fullmatch(name))


def download(source: str, *, weights: bool, code: bool) -> Path:
    """The local folder of `org/name` or `org/name@revision`. Its name is the commit."""
    from huggingface_hub import snapshot_download

    repo, _, revision = source.partition("@")

    def fetch(patterns: list[str], revision: str | None) -> Path:
        folder = snapshot_download(
            repo, revision=revision, allow_patterns=patterns, ignore_patterns=_OTHER_FORMATS
        )
        return Path(folder)

    patterns = _SETTINGS + (["*.py"] if code else [])
    if weights:
        patterns += ["model*.safetensors", "*/model.safetensors", "adapter_model.safetensors"]
        patterns += [PROJECTION]
    failure = f'Model "{source}" not found: no such folder, and the Hub did not serve it'
    with explained(source, failure):
        folder = fetch(patterns, revision or None)
        if weights and all(file.name == PROJECTION for file in folder.glob("*.safetensors")):
            fetch(["*pytorch_model*.bin", "adapter_model.bin"], revision or None)
    return folder


@contextmanager
def explained(source: str, failure: str) -> Iterator[None]:
    """Turns the Hub's refusals into advice, and anything else into `failure` with its cause."""
    from huggingface_hub import errors

    repo, _, revision = source.partition("@")
    try:
        yield
    except errors.HFValidationError:
        raise InputError(f'Model "{source}" not found: no such folder, nor a Hub id.') from None
    except errors.RevisionNotFoundError:
        revision = revision or "main"
        raise InputError(f'Revision "{revision}" of {repo} was not found on the Hub.') from None
    except errors.GatedRepoError:
        raise InputError(
            f'Model "{repo}" is gated. Ask for access on the Hub, then run `hf auth login`.'
        ) from None
    except errors.RepositoryNotFoundError:
        raise InputError(
            f'Model "{source}" not found: no such folder, and no such Hub repository. '
            "If it is private, run `hf auth login`."
        ) from None
    except Exception as error:  # Network errors belong to whichever HTTP client the Hub uses.
        raise Unreachable(f"{failure} ({first_line(error.__cause__ or error)}).") from error
