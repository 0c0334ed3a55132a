"""How vLLM, SGLang and llama.cpp are asked to go on from token ids.

Each fills whatever a request leaves out from its own defaults or the model's generation_config, so
every setting that shapes the distribution is sent, also where it is to do nothing.
"""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from heapq import nlargest
from operator import itemgetter
from typing import Any, ClassVar
from urllib.parse import urlencode

from auditor.core.errors import InputError, Unreachable
from auditor.core.records import Ids
from auditor.endpoint.connection import Connection

Logprobs = dict[int, float]
"""By token, up to a shared constant."""
TOP = 20
"""The most that vLLM gives by default."""
_NO_PENALTY = {"min_p": 0, "repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}
_MOST_STOPS = 4
"""vLLM refuses more. They only save tokens, as our reader ends each row."""
_LIFT = 200
"""A bias that puts a token above all those that lack it."""
_NO_PARSING = json.dumps({"parsers": [{"type": "epsilon"}], "rules": {}, "root": 0})
"""llama.cpp reads even a plain completion as a chat message, and fails it on half a character."""


@dataclass(frozen=True)
class Draw:
    prompt: Ids
    count: int = 1
    temperature: float = 1.0
    top_p: float = 1.0
    seed: int = 0
    """Below 2³¹."""
    end_tokens: Sequence[int] = ()
    stop: Sequence[str] = ()


@dataclass(frozen=True)
class Dialect(ABC):
    connection: Connection
    model: str
    is_adapter: bool = False
    adapter_routes: ClassVar[str | None] = None
    """What precedes `load_lora_adapter`, if it can load one."""
    adapters_need: ClassVar[str] = ""

    @abstractmethod
    def sample(self, draw: Draw) -> Ids:
        """With any token that ended it. A server may stop short for reasons of its own."""

    @abstractmethod
    def logprobs(self, prompt: Ids, among: Ids = ()) -> Logprobs:
        """Of the next token: for each of `among`, or else for the likeliest."""

    @abstractmethod
    def text(self, ids: Ids) -> str:
        """With special tokens."""

    def limits(self, card: dict[str, Any]) -> tuple[int | None, int | None]:
        """The longest sequence, and the most that it samples at once, if it says."""
        return card.get("max_model_len"), None

    def is_float32(self, card: dict[str, Any]) -> bool:
        """Whether it says that its weights are."""
        return False

    @contextmanager
    def _answer(self, path: str, body: dict[str, Any] | None = None) -> Iterator[Any]:
        with self.connection.exchange(path, body and {"model": self.model} | body) as answer:
            yield answer

    def _require_whole(self, prompt: Ids, read: int) -> None:
        if read != len(prompt):
            raise InputError(
                f"{self.connection.url} read {read:,} tokens of a prompt of {len(prompt):,}. "
                "Start it so that it neither shortens prompts nor adds to them."
            )


class Vllm(Dialect):
    adapter_routes = "/v1/"
    adapters_need = "--enable-lora, --max-lora-rank and VLLM_ALLOW_RUNTIME_LORA_UPDATING=1"

    def sample(self, draw: Draw) -> Ids:
        with self._complete(draw) as choice:
            if choice.get("token_ids") is None:
                raise InputError(f"{self.connection.url} ignores return_token_ids. Upgrade vLLM.")
            return tuple(map(int, choice["token_ids"]))

    def logprobs(self, prompt: Ids, among: Ids = ()) -> Logprobs:
        if not among:  # It adds the token that it sampled, however unlikely.
            return dict(nlargest(TOP, self._logprobs(prompt).items(), key=itemgetter(1)))
        found = self._logprobs(prompt, logprob_token_ids=among)
        # An older vLLM ignores that field, but always gives the token that it sampled.
        for token in among:
            if token not in found:
                found |= self._logprobs(prompt, allowed_token_ids=[token])
        return found

    def text(self, ids: Ids) -> str:
        with self._answer("/detokenize", {"tokens": ids}) as answer:
            return str(answer["prompt"])

    def _logprobs(self, prompt: Ids, **fields: object) -> Logprobs:
        asked = {"logprobs": TOP, "return_tokens_as_token_ids": True} | fields
        with self._complete(Draw(prompt), **asked) as choice:
            named = choice["logprobs"]["top_logprobs"][0].items()
            return {int(name.removeprefix("token_id:")): float(value) for name, value in named}

    @contextmanager
    def _complete(self, draw: Draw, **fields: object) -> Iterator[Any]:
        body = {
            "prompt": draw.prompt,
            "max_tokens": draw.count,
            "temperature": draw.temperature,
            "top_p": draw.top_p,
            "top_k": 0,
            **_NO_PENALTY,
            "watermarking": False,
            "seed": draw.seed,
            "stop": draw.stop[:_MOST_STOPS],
            "stop_token_ids": draw.end_tokens,
            "skip_special_tokens": False,
            "add_special_tokens": False,
            "return_token_ids": True,
        }
        with self._answer("/v1/completions", body | fields) as answer:
            self._require_whole(draw.prompt, answer["usage"]["prompt_tokens"])
            yield answer["choices"][0]


class Sglang(Dialect):
    adapter_routes = "/"
    adapters_need = "--enable-lora, --max-lora-rank and --lora-target-modules"

    def sample(self, draw: Draw) -> Ids:
        with self._generate(draw) as answer:
            return tuple(map(int, answer["output_ids"]))

    def logprobs(self, prompt: Ids, among: Ids = ()) -> Logprobs:
        asked = {"token_ids_logprob": among} if among else {"top_logprobs_num": TOP}
        with self._generate(Draw(prompt), return_logprob=True, **asked) as answer:
            field = "output_token_ids_logprobs" if among else "output_top_logprobs"
            # JSON has no infinity, so it writes a null.
            return {
                int(token): -math.inf if value is None else float(value)
                for value, token, *_ in answer["meta_info"][field][0]
            }

    def text(self, ids: Ids) -> str:
        with self._answer("/detokenize", {"tokens": ids, "skip_special_tokens": False}) as answer:
            return str(answer["text"])

    @contextmanager
    def _generate(self, draw: Draw, **fields: object) -> Iterator[Any]:
        sampling = {
            "max_new_tokens": draw.count,
            "min_new_tokens": 0,
            "temperature": draw.temperature,
            "top_p": draw.top_p,
            "top_k": -1,
            **_NO_PENALTY,
            "logit_bias": None,
            "sampling_seed": draw.seed,
            "stop": draw.stop,
            "stop_token_ids": draw.end_tokens,
            "ignore_eos": False,
            "skip_special_tokens": False,
        }
        body = {
            "input_ids": draw.prompt,
            "sampling_params": sampling,
            "lora_path": self.model if self.is_adapter else None,
            "watermark": {"enabled": False},
        }
        with self._answer("/generate", body | fields) as answer:
            if answer["meta_info"]["finish_reason"]["type"] == "abort":
                raise Unreachable(f"{self.connection.url} gave up on a request. Check it.")
            self._require_whole(draw.prompt, answer["meta_info"]["prompt_tokens"])
            yield answer


class LlamaCpp(Dialect):
    def sample(self, draw: Draw) -> Ids:
        with self._complete(draw, "tokens") as answer:
            return tuple(map(int, answer["tokens"]))

    def logprobs(self, prompt: Ids, among: Ids = ()) -> Logprobs:
        # It gives none beside a token that is half a character, so a whole one is always lifted.
        # It has no way to name tokens, but a shared lift leaves their odds as they were.
        fields = {
            "logit_bias": [[token, _LIFT] for token in among or prompt[-1:]],
            "samplers": ["top_k"],
            "top_k": len(among) or 1,
            "n_probs": len(among) or TOP,
            "post_sampling_probs": bool(among),
        }
        with self._complete(Draw(prompt), "completion_probabilities", **fields) as answer:
            (step,) = answer["completion_probabilities"]
            if not among:
                return {int(one["id"]): float(one["logprob"]) for one in step["top_logprobs"]}
            found = {one["id"]: math.log(one["prob"]) for one in step["top_probs"] if one["prob"]}
            return dict.fromkeys(among, -math.inf) | found

    def text(self, ids: Ids) -> str:
        with self._answer("/detokenize", {"tokens": ids}) as answer:
            return str(answer["content"])

    def limits(self, card: dict[str, Any]) -> tuple[int | None, int | None]:
        with self._answer(f"/props?{urlencode({'model': self.model})}") as answer:
            # It keeps a slot's last position free.
            return answer["default_generation_settings"]["n_ctx"] - 1, int(answer["total_slots"])

    def is_float32(self, card: dict[str, Any]) -> bool:
        meta = card.get("meta") or {}
        return bool(meta.get("size", 0) >= 4 * meta.get("n_params", math.inf))

    @contextmanager
    def _complete(self, draw: Draw, wanted: str, **fields: object) -> Iterator[Any]:
        body = {
            "prompt": draw.prompt,
            "n_predict": draw.count,
            # Only these run, and by default it would take the nucleus before the temperature.
            "samplers": ["temperature", "top_p"],
            "temperature": draw.temperature,
            "top_p": draw.top_p,
            "dynatemp_range": 0,
            "mirostat": 0,
            "logit_bias": [],
            "grammar": "",
            "seed": draw.seed,
            "stop": draw.stop,
            "ignore_eos": False,  # It would forbid the end token, not go on past it.
            "chat_parser": _NO_PARSING,
            "cache_prompt": True,
            "return_tokens": True,
            "response_fields": [wanted, "tokens_evaluated"],
        }
        with self._answer("/completion", body | fields) as answer:
            self._require_whole(draw.prompt, answer["tokens_evaluated"])
            yield answer


DIALECTS: dict[str, type[Dialect]] = {"vllm": Vllm, "sglang": Sglang, "llamacpp": LlamaCpp}
"""By the owner that each gives its models."""
