"""Refuses a server that holds another tokenizer or model than the checkpoint being audited."""

import logging
import math
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from safetensors import safe_open

from auditor.checkpoints.location import Checkpoint
from auditor.checkpoints.verification import digest
from auditor.core.cache import Cache
from auditor.core.config import AuditConfig
from auditor.core.errors import InputError, printable
from auditor.core.records import Ids
from auditor.endpoint.dialects import Dialect
from auditor.endpoint.lease import Lease
from auditor.subjects import likeness
from auditor.subjects.likeness import Profile, Profiles
from auditor.subjects.prompts import Prompter
from auditor.subjects.written import WrittenSubject

log = logging.getLogger(__name__)


class Identity(NamedTuple):
    fingerprint: str
    run: str
    step: int


class ServerCheck:
    def __init__(
        self,
        lease: Lease,
        checkpoint: Checkpoint,
        config: AuditConfig,
        identity: Identity,
        cache: Cache,
        prompter: Prompter,
        local: WrittenSubject | None,
    ) -> None:
        assert config.model.server
        self._lease, self._checkpoint, self._config = lease, checkpoint, config
        self._cache, self._prompter, self._local = cache, prompter, local
        self._server, self._fingerprint = config.model.server, identity.fingerprint
        self._run, self._label = identity.run, f"step {identity.step} of {identity.run}"
        self._known: tuple[Profile, dict[str, Profile]] | None = None

    def admit(self, end_tokens: Collection[int]) -> None:
        """Once the lease has begun, and before anything is sampled."""
        lease, adapter = self._lease, self._checkpoint.adapter
        marks = *self._passage[0], *self._prompter.opening, *end_tokens
        likeness.check_vocabulary(self._prompter.tokenizer, marks, lease.dialect.text, lease.url)
        served = self._profile(lease.dialect)
        if not adapter or self._local or _is_trained(adapter.folder):
            self._require_moved(served)
        self._require_likeness(served)
        self._require_files()
        if adapter and not self._local:
            self._require_adapter(adapter.folder, served)
        self._answers.put(self._fingerprint, self._label, served)

    def repeat(self) -> None:
        """After a job, in case the server's weights were changed meanwhile."""
        self._require_likeness(self._profile(self._lease.dialect))

    def _require_likeness(self, served: Profile) -> None:
        own, others = self._expected(served)
        url, label = self._lease.url, self._label
        is_exact = self._lease.is_float32 and self._config.model.dtype == "float32"
        usual = likeness.FLOAT32_TOLERANCE if is_exact else likeness.TOLERANCE
        if (gap := likeness.distance(served, own)) > (tolerance := self._server.tolerance or usual):
            apart = (
                f"{gap:.1%} of its probability lies elsewhere, and model.server.tolerance is "
                f"{tolerance:g}"
            )
            raise InputError(
                f"{url} holds another model than {label}: {apart}. Serve this checkpoint. If it is "
                "a quantised copy that you mean to audit, raise the tolerance."
                if self._local
                else f"{url} holds another model than it first did for {label}: {apart}. Give new "
                "weights a new step or model.server.revision, and don't change them mid-audit."
            )
        for other, profile in others.items():
            if likeness.is_nearer(served, profile, own):
                raise InputError(
                    f"{url} holds another model than {label}: it is nearer to {other}. Serve this "
                    "checkpoint, in a precision that keeps their difference."
                )

    @property
    def _answers(self) -> Profiles:
        """What servers gave for this run's checkpoints. A name's revision may change each step."""
        weights, revision = self._server.weights, self._server.revision
        scope = "answers", self._passage, self._run, weights, weights == "absent" or revision
        return Profiles(self._cache, scope)

    def _require_moved(self, served: Profile) -> None:
        url, label = self._lease.url, self._label
        own, others = self._expected(served) if self._local else (None, {})
        for other, before in self._answers.others(self._fingerprint).items():
            if other == label or (own and other not in others):
                continue
            if not likeness.is_unmoved(served, before, (others[other], own) if own else None):
                continue
            if not (own and likeness.is_nearer(served, own, others[other])):
                raise InputError(
                    f"{url} holds another model than {label}, or than {other}: it answers alike "
                    "for both. Serve each checkpoint, in a precision that keeps their difference."
                )
            log.warning("Don't trust the scores of %s: its server was holding %s.", other, label)

    def _require_files(self) -> None:
        """Exact, where a server names a folder that is here too. A revision overrules it."""
        root, folder = Path(self._lease.root), self._checkpoint.model.folder
        if root.is_absolute() and not self._server.revision and _differ(root, folder, self._cache):
            raise InputError(
                f"{self._lease.url} holds another model than {self._label}: it loaded "
                f"{printable(str(root))}. Serve this checkpoint. If it has had these weights "
                "since, set model.server.revision."
            )

    def _expected(self, served: Profile) -> tuple[Profile, dict[str, Profile]]:
        """What the server should give, and by their labels what other checkpoints would."""
        if self._known is None:
            model, parts = self._config.model, self._checkpoint
            rounding = model.dtype, model.device.partition(":")[0]
            profiles = Profiles(self._cache, (self._passage, rounding, self._server.weights))
            if local := self._local:
                if parts.adapter:
                    base = replace(parts, adapter=None)
                    subject = partial(WrittenSubject, base, self._config)
                    profiles.of(
                        base.fingerprint,
                        "an adapter's base",
                        lambda: self._local_profile(subject()),
                    )
                own = profiles.of(
                    self._fingerprint, self._label, partial(self._local_profile, local)
                )
                self._known = own, profiles.others(self._fingerprint)
            elif self._server.weights == "absent":
                self._known = profiles.of(self._fingerprint, self._label, lambda: served), {}
            else:  # Not kept: a first look at the wrong model would bar the right one for good.
                self._known = served, {}
        return self._known

    def _require_adapter(self, folder: Path, served: Profile) -> None:
        """A server skips an adapter's weights, and says nothing, if it doesn't know their names."""
        base = self._lease.base
        if not self._lease.dialect.is_adapter:
            raise InputError(f"{self._lease.url} can't load an adapter. Use vLLM or SGLang.")
        if base and _is_trained(folder) and not likeness.distance(served, self._profile(base)):
            raise InputError(
                f"{self._lease.url} answers with the adapter exactly as without it, so it would be "
                "the base that was audited. Check that it supports the adapter's modules."
            )

    @cached_property
    def _passage(self) -> tuple[Ids, Ids]:
        """The prompt ends in plain text, past any marks that a model is sure to write."""
        prompter = self._prompter
        chain = prompter.encode(likeness.REASONING)[: likeness.POSITIONS]
        return prompter.prompt(likeness.QUESTION).ids + prompter.encode("Hmm."), chain

    def _profile(self, dialect: Dialect) -> Profile:
        """In turn, so that each finds the last in the server's cache."""
        prompt, chain = self._passage
        calls = (partial(dialect.logprobs, prompt + chain[:n]) for n in range(len(chain)))
        profile = list(map(self._lease.ask, calls))
        # NaN is beyond no tolerance.
        if not all(0 < sum(map(math.exp, found.values())) < math.inf for found in profile):
            raise InputError(
                f"{self._lease.url} gives no finite probabilities. Check its log and its precision."
            )
        return profile

    def _local_profile(self, subject: WrittenSubject) -> Profile:
        return subject.likeliest(*self._passage, likeness.KEPT)


def _differ(theirs: Path, ours: Path, cache: Cache) -> bool:
    """Whether they hold other weights in files of the same sizes, as the steps of a run do."""
    with suppress(OSError):
        sizes, own = (
            {file.name: file.stat().st_size for file in folder.glob("model*.safetensors")}
            for folder in (theirs, ours)
        )
        return sizes == own and any(
            digest(theirs / n, cache) != digest(ours / n, cache) for n in own
        )
    return False


def _is_trained(adapter: Path) -> bool:
    """LoRA's second matrices start at zero."""
    for file in adapter.glob("adapter_model*.safetensors"):
        with safe_open(file, "pt") as saved:
            names = saved.keys()
            if any(saved.get_tensor(name).any() for name in names if ".lora_B." in name):
                return True
    return False
