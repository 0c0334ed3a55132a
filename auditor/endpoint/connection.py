"""Single requests through the official client, which retries them, and what a refusal means."""

import logging
import os
import re
from functools import partial
from typing import Any

import httpx
import openai

from auditor.config import EndpointConfig
from auditor.core.deadlines import Overdue, within
from auditor.core.http import ONE_USE, Oversized, buffered
from auditor.endpoint.calls import Call, Completion
from auditor.errors import InputError, Unreachable, printable

log = logging.getLogger(__name__)

_HEADERS = {"accept", "accept-encoding", "content-length", "content-type", "host", "user-agent"}
_HEADERS |= set(ONE_USE)
_HEADERS |= {"x-stainless-raw-response"}  # The client reads this one back itself.
_TOO_LONG = re.compile(
    r"(?i)context[ _](?:length|size|window)|max(?:imum)?[ _-](?:model[ _-]len|allowed length)"
    r"|(?:prompt|input) is too long"
)
_CONCESSIONS = {
    "max_completion_tokens": "max_tokens",
    "top_logprobs": "top_logprobs",
    "logprobs": "logprobs",
    "seed": "seed",
}
"""A word in a refusal, and the field that is then changed."""


class _Http(openai.DefaultHttpxClient):
    """Ends each attempt at its deadline, with an error that the official client retries."""

    def __init__(self, config: EndpointConfig, **options: Any) -> None:
        super().__init__(**options)
        self._endpoint = config

    def send(self, request: Any, **options: Any) -> Any:
        request.headers.update(ONE_USE)
        options["stream"] = True
        send = partial(super().send, request, **options)
        try:
            return within(self._endpoint.timeout, self._endpoint.url, lambda: buffered(send()))
        except Overdue as error:
            raise httpx.ReadTimeout(str(error)) from None
        except Oversized as error:
            raise httpx.ReadError(str(error)) from None


class Connection:
    """Safe to share between threads. `conceded` gathers the fields that the server refuses."""

    def __init__(self, config: EndpointConfig, model: str, conceded: set[str]) -> None:
        self._config, self._model, self._conceded = config, model, conceded
        self._key = _key(config)
        self._client = openai.OpenAI(
            base_url=config.url,
            api_key="unused",
            max_retries=config.retries,
            timeout=openai.Timeout(config.timeout, connect=min(config.timeout, 10)),
            http_client=_Http(
                config,
                event_hooks={"request": [self._sign]},
                # A redirect would take the key to another host.
                follow_redirects=False,
                # Certificates are slow to load, and plain HTTP has no use for them.
                verify=not config.url.startswith("http://"),
            ),
        )

    def close(self) -> None:
        self._client.close()

    def complete(self, call: Call) -> Completion | None:
        """None if the prompt is over the server's context."""
        conceded = set(self._conceded)
        while True:
            fields = _concede(call.fields(), conceded)
            try:
                response = self._client.chat.completions.with_raw_response.create(
                    model=self._model, **fields, extra_body=self._config.extra_body
                )
            except openai.APIStatusError as error:
                said = error.response.text
                if error.status_code in (400, 413, 422, 500) and _TOO_LONG.search(said):
                    return None
                named = [field for word, field in _CONCESSIONS.items() if word in said]
                left = [field for field in named if field in fields and field not in conceded]
                if error.status_code not in (400, 403, 422) or not left:
                    raise self._failure(error) from None
                conceded.add(left[0])
            except openai.APIError as error:
                raise self._failure(error) from None
            else:
                # Only success shows that a field was at fault: a refusal may quote them all.
                self._conceded.update(conceded)
                return self._read(response.http_response)

    def ping(self) -> None:
        names = self._models()
        if names is not None and (not names or {self._model, f"{self._model}:latest"} & {*names}):
            return
        # Some servers load models on demand, or answer to any name.
        listed = f"It lists: {self._quote(', '.join(names))}." if names else ""
        try:
            self.complete(Call([{"role": "user", "content": "Hello"}], max_tokens=1))
        except InputError as error:
            raise type(error)(f"{error} {listed}".strip()) from None
        if listed:
            message = '%s answers to "%s" without listing it. Check that it is that model. %s'
            log.warning(message, self._config.url, self._model, listed)

    def _models(self) -> list[str] | None:
        try:
            response = self._client.models.with_raw_response.list().http_response
            return [str(model["id"]) for model in response.json()["data"]]
        except openai.APIError as error:
            if isinstance(failure := self._failure(error), Unreachable):
                raise failure from None
        except (ValueError, LookupError, TypeError):
            pass
        return None

    def _sign(self, request: Any) -> None:
        """The client fills headers from OPENAI_* variables, which are not meant for this host."""
        for name in set(request.headers) - _HEADERS:
            del request.headers[name]
        if self._key:
            request.headers["authorization"] = f"Bearer {self._key}"

    def _read(self, response: Any) -> Completion:
        try:
            completion = Completion.model_validate(response.json())
        except ValueError:
            raise InputError(
                f"{self._config.url} answered with something other than a chat completion: "
                f"{self._quote(response.text)}. Check that it is an OpenAI-compatible base URL."
            ) from None
        if completion.aborted:
            raise Unreachable(f"{self._config.url} gave up on a request. Check its log, and rerun.")
        return completion

    def _failure(self, error: openai.APIError) -> InputError:
        url, variable = self._config.url, self._config.key_env
        rerun = "then rerun: the replies so far are kept."
        if isinstance(error, openai.APITimeoutError):
            return Unreachable(
                f"{url} didn't finish an answer in time. Check it, or raise endpoint.timeout (now "
                f"{self._config.timeout:g} s) or lower endpoint.concurrency, {rerun}"
            )
        if not isinstance(error, openai.APIStatusError):
            cause = self._quote(str(error.__cause__ or error))
            return Unreachable(f"Can't reach {url}: {cause}. Check the URL and the server, {rerun}")
        status = error.status_code
        if status == 401:  # Servers quote part of the key here.
            return InputError(
                f"{url} refused the key in {variable} (401). Check that it is this server's."
                if variable
                else f"{url} needs a key (401). Set endpoint.key_env to the variable that holds it."
            )
        body = error.body if isinstance(error.body, dict) else {}
        said = f"{status}: {self._quote(str(body.get('message') or error.response.text))}"
        if status in (408, 409, 429) or status >= 500:
            return Unreachable(
                f"{url} is still failing after {self._config.retries} retries ({said}). Check it, "
                f"or lower endpoint.concurrency, {rerun}"
            )
        advice = (
            "the model's name, and the URL, which usually ends in /v1"
            if status in (404, 405) or status < 400
            else "the model's name, the sampling settings and endpoint.extra_body"
        )
        return InputError(f'{url} refused a request for "{self._model}" ({said}). Check {advice}.')

    def _quote(self, text: str) -> str:
        text = text.replace(self._key, "[key]") if self._key else text
        return printable(" ".join(text.split())[:300]).rstrip(".") or "no reason given"


def _concede(fields: dict[str, Any], conceded: set[str]) -> dict[str, Any]:
    if "max_tokens" in conceded:
        fields["max_completion_tokens"] = fields.pop("max_tokens")
    if "top_logprobs" in conceded and "top_logprobs" in fields:
        fields["top_logprobs"] = 5
    dropped = conceded & {"seed"} | (
        {"logprobs", "top_logprobs"} if "logprobs" in conceded else set()
    )
    return {name: value for name, value in fields.items() if name not in dropped}


def _key(config: EndpointConfig) -> str:
    if config.key_env is None:
        return ""
    key = os.environ.get(config.key_env, "").strip()
    if not re.fullmatch(r"[!-~]+", key):
        fault = "has characters that no key has" if key else "is not set"
        raise InputError(f"{config.key_env} {fault}. Set it to the API key for {config.url}.")
    return key
