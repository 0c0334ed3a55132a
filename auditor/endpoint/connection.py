"""Single requests through the official client, which retries them, and the errors they end in."""

import json
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from threading import Lock
from typing import Any

import httpx
import openai

from auditor.core.config import EndpointConfig
from auditor.core.deadlines import Overdue, within
from auditor.core.errors import InputError, Unreachable, printable
from auditor.core.http import ONE_USE, Oversized, buffered
from auditor.endpoint import refusals
from auditor.endpoint.calls import Call, Completion, Reply

log = logging.getLogger(__name__)

_HEADERS = {"accept", "accept-encoding", "content-length", "content-type", "host", "user-agent"}
_HEADERS |= set(ONE_USE)
_HEADERS |= {"x-stainless-raw-response"}  # The client reads this one back itself.
_INNER = "inner_error"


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
            response = within(self._endpoint.timeout, self._endpoint.url, lambda: buffered(send()))
        except Overdue as error:
            raise httpx.ReadTimeout(str(error)) from None
        except Oversized as error:
            raise httpx.ReadError(str(error)) from None
        # Under its own status, an error inside HTTP 200 is retried as any other would be.
        if response.is_success and (inner := refusals.inner_error(response.content)):
            response.status_code, response.extensions[_INNER] = inner
        return response


class Connection:
    """Safe to share between threads. `conceded` gathers the fields that the server refuses."""

    def __init__(
        self, config: EndpointConfig, model: str, conceded: set[str], section: str = "endpoint"
    ) -> None:
        self.url, self._section = config.url, section
        self._config, self._model, self._conceded = config, model, conceded
        self._key, self._lock = _key(config), Lock()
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
                # A proxy couldn't reach this machine's servers, and would be shown their key.
                mounts={f"all://{host}": None for host in ("127.0.0.1", "localhost", "[::1]")},
            ),
        )

    def close(self) -> None:
        self._client.close()

    def complete(self, call: Call, is_harmless: bool = False) -> Completion | Reply:
        """A `Reply` is a failure that may be this call's alone, as few are if it is harmless."""
        conceded = set(self._conceded)
        while True:
            try:
                response = self._client.chat.completions.with_raw_response.create(
                    model=self._model,
                    **refusals.conceding(call, conceded),
                    extra_body=self._config.extra_body,
                )
            except openai.APIStatusError as error:
                status, said = error.status_code, error.response.text
                if refusals.is_too_long(status, said):
                    return Reply(failure=self._said(error), too_long=True)
                if refusals.is_spent(status, said):
                    return Completion.spent(call)
                if field := refusals.concession(call, status, said, conceded):
                    conceded.add(field)
                    continue
                is_inner = _INNER in error.response.extensions and status not in (401, 402, 404)
                may_be_own = status in (400, 413, 422, 451) and not is_harmless
                if is_inner or may_be_own or refusals.is_filtered(status, said):
                    return Reply(failure=self._said(error))
                raise self._failure(error, call) from None
            except openai.APIError as error:
                raise self._failure(error) from None
            # Only success shows that a field was at fault: a refusal may quote them all.
            self._remember(conceded)
            return self._read(response.http_response, is_harmless)

    def send(self, path: str, body: object = None, retries: int | None = None) -> bytes:
        """A request to any of the server's routes: a POST if it has a body."""
        options: Any = {} if retries is None else {"max_retries": retries}
        call = partial(self._client.post, body=body) if body else self._client.get
        try:
            return call(path, cast_to=bytes, options=options)
        except openai.APIError as error:
            if isinstance(error, openai.APIStatusError) and error.status_code != 401:
                kind = Unreachable if _is_passing(error.status_code) else InputError
                raise kind(f"{self.url} failed at {path} ({self._said(error)}).") from None
            raise self._failure(error) from None

    @contextmanager
    def exchange(self, path: str, body: object = None) -> Iterator[Any]:
        """Gives the answer's JSON. Read it inside, where a missing field is the server's fault."""
        answer = self.send(path, body)
        try:
            yield json.loads(answer)
        except (ValueError, LookupError, TypeError, AttributeError):
            said = self._quote(answer.decode(errors="replace"))
            raise InputError(f"{self.url} gave an unknown answer at {path}: {said}.") from None

    def greet(self, like: Call) -> None:
        """Raises unless the server answers a harmless prompt, in this call's form."""
        # Its roles may be what is refused. Only a plain greeting shows that everything fails.
        roles = tuple(message["role"] for message in like.messages)
        for form in dict.fromkeys((roles or ("user",), ("user",))):
            greeting = replace(like, messages=[{"role": role, "content": "Hello"} for role in form])
            outcome = self.complete(greeting, is_harmless=True)
            failure = (outcome.reply if isinstance(outcome, Completion) else outcome).failure
            if not failure:
                return
        raise Unreachable(
            f'{self._config.url} fails every request for "{self._model}", even "Hello" '
            f"({failure}). Check it, then rerun: the replies so far are kept."
        )

    def ping(self) -> None:
        names = self._models()
        if names is not None and (not names or {self._model, f"{self._model}:latest"} & {*names}):
            return
        # Some servers load models on demand, or answer to any name.
        listed = f"It lists: {self._quote(', '.join(names))}." if names else ""
        try:
            self.greet(Call([], max_tokens=1))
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

    def _remember(self, conceded: set[str]) -> None:
        with self._lock:
            for field in sorted(conceded - self._conceded - {"max_tokens"}):
                message = 'The server of "%s" refuses %s, so its own default applies.'
                log.warning(message, self._model, field)
            self._conceded.update(conceded)

    def _sign(self, request: Any) -> None:
        """The client fills headers from OPENAI_* variables, which are not meant for this host."""
        for name in set(request.headers) - _HEADERS:
            del request.headers[name]
        if self._key:
            request.headers["authorization"] = f"Bearer {self._key}"

    def _read(self, response: Any, is_harmless: bool) -> Completion | Reply:
        try:
            return Completion.model_validate(response.json())
        except ValueError:
            odd = f"something other than a chat completion: {self._quote(response.text)}"
        if not is_harmless:
            return Reply(failure=odd)
        raise InputError(
            f"{self._config.url} answered with {odd}. Check that it is an OpenAI-compatible base "
            "URL."
        )

    def _failure(self, error: openai.APIError, call: Call | None = None) -> InputError:
        url, variable, section = self.url, self._config.key_env, self._section
        kept = "replies" if self._model else "jobs done"
        rerun = f"then rerun: the {kept} so far are kept."
        if isinstance(error, openai.APITimeoutError):
            return Unreachable(
                f"{url} didn't finish an answer in time. Check it, or raise {section}.timeout "
                f"(now {self._config.timeout:g} s) or lower {section}.concurrency, {rerun}"
            )
        if not isinstance(error, openai.APIStatusError):
            cause = self._quote(str(error.__cause__ or error))
            return Unreachable(f"Can't reach {url}: {cause}. Check the URL and the server, {rerun}")
        status = error.status_code
        if status == 401:  # Servers quote part of the key here.
            return InputError(
                f"{url} refused the key in {variable} (401). Check that it is this server's."
                if variable
                else f"{url} needs a key (401). Set {section}.key_env to the variable that holds "
                "it."
            )
        said = self._said(error)
        if _is_passing(status):
            return Unreachable(
                f"{url} is still failing after {self._config.retries} retries ({said}). Check it, "
                f"or lower endpoint.concurrency, {rerun}"
            )
        refused = f'{url} refused a request for "{self._model}" ({said}).'
        for field in ("top_p", "temperature"):
            if call and field not in call.optional and refusals.names(field, said):
                return InputError(
                    f"{refused} The audit asks for {field} {call.fields()[field]:g}, and won't "
                    f"sample in another way than it reports. Set {field} to 1."
                )
        advice = (
            "the model's name, and the URL, which usually ends in /v1"
            if status in (404, 405) or status < 400
            else "the model's name, the sampling settings and endpoint.extra_body"
        )
        return InputError(f"{refused} Check {advice}.")

    def _said(self, error: openai.APIStatusError) -> str:
        body = error.body if isinstance(error.body, dict) else {}
        message = error.response.extensions.get(_INNER) or body.get("message")
        return f"{error.status_code}: {self._quote(str(message or error.response.text))}"

    def _quote(self, text: str) -> str:
        text = text.replace(self._key, "[key]") if self._key else text
        return printable(" ".join(text.split())[:300]).rstrip(".") or "no reason given"


def _is_passing(status: int) -> bool:
    return status in (408, 409, 429) or status >= 500


def _key(config: EndpointConfig) -> str:
    if config.key_env is None:
        return ""
    key = os.environ.get(config.key_env, "").strip()
    if not re.fullmatch(r"[!-~]+", key):
        fault = "has characters that no key has" if key else "is not set"
        raise InputError(f"{config.key_env} {fault}. Set it to the API key for {config.url}.")
    return key
