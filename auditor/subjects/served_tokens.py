"""A model that a server samples, token ids in and out. All else is as for local weights."""

import logging
import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from safetensors import safe_open
from transformers import PreTrainedConfig

from auditor.checkpoints.location import Checkpoint
from auditor.checkpoints.verification import digest, read_json
from auditor.core.cache import Cache
from auditor.core.config import AuditConfig
from auditor.core.errors import InputError, printable
from auditor.core.records import Capture, Cut, Ids, Rewrite, Rollout, States
from auditor.core.usage import Meter
from auditor.endpoint.dialects import Dialect
from auditor.endpoint.lease import Lease
from auditor.subjects import Conversation, Request, Sampled, likeness
from auditor.subjects.likeness import Profile, Profiles
from auditor.subjects.served_decoder import ServedDecoder
from auditor.subjects.writer import Writer
from auditor.subjects.written import WrittenSubject

log = logging.getLogger(__name__)

_REPLAYED_AT_ONCE = 256


class Identity(NamedTuple):
    fingerprint: str
    run: str
    step: int


class TokenSubject(WrittenSubject):
    """The server is checked before it samples, and again before anything it sampled is kept."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        config: AuditConfig,
        name: str | None,
        identity: Identity,
        cache: Cache,
        meter: Meter,
        local: WrittenSubject | None,
    ) -> None:
        assert config.model.server
        self._name, self._cache, self._local, self._run = name, cache, local, identity.run
        self._fingerprint = identity.fingerprint
        self._label = f"step {identity.step} of {identity.run}"
        self._server, self.lease = config.model.server, Lease(config.model.server)
        self._decoder = ServedDecoder(self.lease, meter)
        self._known: tuple[Profile, dict[str, Profile]] | None = None
        super().__init__(checkpoint, config)

    def roll_out(
        self, requests: Sequence[Request], capture: Capture | None, edits: Sequence[Cut]
    ) -> Iterator[Sampled]:
        asked = {request.key: request for request in requests}
        with self._checked():
            sampled = super().roll_out(requests, None, edits)
            # The server goes on with the rest meanwhile.
            while part := list(islice(sampled, _REPLAYED_AT_ONCE)):
                pairs = [(asked[own.rollout.key], own.rollout) for own in part]
                states = self.replay(pairs, capture) if capture else [None] * len(part)
                yield from (replace(own, states=s) for own, s in zip(part, states, strict=True))

    def reply(self, conversations: Sequence[Conversation]) -> list[Rollout]:
        with self._checked():
            return super().reply(conversations)

    def branch(self, edits: Sequence[tuple[Request, Rollout, Cut | Rewrite]]) -> list[Rollout]:
        with self._checked():
            return super().branch(edits)

    def replay(self, pairs: Sequence[tuple[Request, Rollout]], capture: Capture) -> list[States]:
        assert self._local, "Only local weights give hidden states."
        return self._local.replay(pairs, capture)

    def _read_architecture(self) -> PreTrainedConfig:
        """With no weights to load, it needn't be one that transformers knows, or be there."""
        if self._local:
            return super()._read_architecture()
        file = self._checkpoint.model.folder / "config.json"
        declared = read_json(file) if file.exists() else {}
        declared |= declared.get("text_config") or {}
        known = {"vocab_size": sys.maxsize, "eos_token_id": declared.get("eos_token_id")}
        return PreTrainedConfig.from_dict(known)

    @cached_property
    def _writer(self) -> Writer:
        parts, lease = self._checkpoint, self.lease
        adapter = parts.adapter.folder if parts.adapter else None
        # Before the weights are loaded here, since vLLM wants its share of a card to be free.
        lease.begin(self._name, parts.model.folder, parts.tokenizer.folder, adapter)
        marks = *self._passage[0], *self._prompter.opening, *self._conventions.end_tokens
        likeness.check_vocabulary(self._prompter.tokenizer, marks, lease.dialect.text, lease.url)
        served = self._profile(lease.dialect)
        if not adapter or self._local or _is_trained(adapter):
            self._require_moved(served)
        self._check(served)
        self._require_files()
        if adapter and not self._local:
            self._require_adapter(adapter, served)
        self._answers.put(self._fingerprint, self._label, served)
        return Writer(self._decoder, self._prompter, self._conventions, self._config, self._context)

    @contextmanager
    def _checked(self) -> Iterator[None]:
        self.load()
        yield
        self._decoder.account()
        self._check(self._profile(self.lease.dialect))

    def _check(self, served: Profile) -> None:
        own, others = self._expected(served)
        url, label = self.lease.url, self._label
        is_exact = self.lease.is_float32 and self._config.model.dtype == "float32"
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
        url, label = self.lease.url, self._label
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
        root, folder = Path(self.lease.root), self._checkpoint.model.folder
        if root.is_absolute() and not self._server.revision and _differ(root, folder, self._cache):
            raise InputError(
                f"{self.lease.url} holds another model than {self._label}: it loaded "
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
        base = self.lease.base
        if not self.lease.dialect.is_adapter:
            raise InputError(f"{self.lease.url} can't load an adapter. Use vLLM or SGLang.")
        if base and _is_trained(folder) and not likeness.distance(served, self._profile(base)):
            raise InputError(
                f"{self.lease.url} answers with the adapter exactly as without it, so it would be "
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
        profile = list(map(self.lease.ask, calls))
        # NaN is beyond no tolerance.
        if not all(0 < sum(map(math.exp, found.values())) < math.inf for found in profile):
            raise InputError(
                f"{self.lease.url} gives no finite probabilities. Check its log and its precision."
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
