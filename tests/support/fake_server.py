"""An OpenAI-compatible server on loopback, whose replies and failures a test chooses."""

import json
import threading
from typing import NamedTuple

from tests.support.receiver import Receiver


class Refusal(NamedTuple):
    status: int
    message: str = "Refused."


TOO_LONG = Refusal(400, "This model's maximum context length is 256 tokens.")
FILTERED = Refusal(400, "The prompt triggered the content management policy.")


def inside_200(code, message="Provider returned error"):
    """As OpenRouter fails once a model has begun."""
    return json.dumps({"error": {"code": code, "message": message}}).encode()


def hidden(content, tokens=90, **fields):
    """A reply whose reasoning is only counted."""
    usage = {"completion_tokens_details": {"reasoning_tokens": tokens}}
    return {"content": content, "usage": usage} | fields


def like_claude_4_5(body):
    if "temperature" in body and "top_p" in body:
        return Refusal(400, "`temperature` and `top_p` cannot both be specified for this model.")
    return None


def like_claude_4_7(body):
    if body.get("temperature", 1) != 1:
        return Refusal(400, "`temperature` is deprecated for this model.")
    return Refusal(400, "`top_p` is deprecated for this model.") if "top_p" in body else None


def like_gpt_5(body):
    if "max_tokens" in body:
        return Refusal(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'.")
    if (given := body.get("temperature", 1)) != 1:
        return Refusal(400, f"Unsupported value: 'temperature' does not support {given}.")
    for name in body.keys() & {"top_p", "stop", "logprobs"}:
        return Refusal(400, f"Unsupported parameter: '{name}' is not supported with this model.")
    if body["max_completion_tokens"] < 16:
        return Refusal(
            400, "Could not finish because max_tokens or model output limit was reached."
        )
    return None


STRICT = (like_claude_4_5, like_claude_4_7, like_gpt_5)
"""Each gives a request's refusal, if it has one, as users of those APIs report them."""


class FakeServer:
    """`with FakeServer(respond) as server`. `respond(body)` gives one of:

    - the reply's text;
    - the message's fields, with `finish_reason` or `usage` among them;
    - a `Refusal`;
    - bytes, which are sent as they are.

    Like Ollama, it ignores `n`. Without `models`, it lists none and answers to any name.
    """

    def __init__(self, respond=lambda body: "Hello.", models=()):
        self.respond, self.models = respond, models
        self.requests: list[dict] = []
        """The body of each chat request."""
        self.answered: list[dict] = []
        """Those that got a reply, and so were paid for."""
        self.peak = 0
        """The most requests that were under way at once."""
        self._active, self._left, self._status = 0, float("inf"), None
        self._lock = threading.Lock()
        self.http = Receiver()
        self.http.answer = self._answer
        self.url = f"http://127.0.0.1:{self.http.port}/v1"

    def fail_after(self, count, status=503):
        """Takes so many more requests, then fails all until `up`. With no status, it hangs up."""
        self._left, self._status = count, status

    def down(self):
        """Refuses connections until `up`."""
        self.http.down()

    def up(self):
        self._left = float("inf")
        self.http.up()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.__exit__()

    def _answer(self, handler, request):
        if handler.path == "/v1/models":
            outcome = json.dumps({"data": [{"id": name} for name in self.models]}).encode()
        elif handler.path == "/v1/chat/completions":
            outcome = self._chat(request.json())
        else:
            outcome = Refusal(404, "Not Found")
        if not isinstance(outcome, Refusal):
            self.http.send(handler, 200, outcome)
        elif outcome.status:
            error = {"error": {"message": outcome.message}}
            self.http.send(handler, outcome.status, json.dumps(error).encode())

    def _chat(self, body):
        with self._lock:
            self.requests.append(body)
            if self.models and body["model"] not in self.models:
                return Refusal(404, f"The model `{body['model']}` does not exist.")
            self._left -= 1
            if self._left < 0:
                return Refusal(self._status, "Overloaded.")
            self._active += 1
            self.peak = max(self.peak, self._active)
        try:
            outcome = self.respond(body)
        finally:
            with self._lock:
                self._active -= 1
        if isinstance(outcome, Refusal | bytes):
            return outcome
        self.answered.append(body)
        return json.dumps(_completion(body, outcome)).encode()


def _completion(body, outcome):
    """Unless the outcome has `usage`, each word counts as a token."""
    message = {"content": outcome} if isinstance(outcome, str) else dict(outcome)
    choice = {
        "index": 0,
        "finish_reason": message.pop("finish_reason", "stop"),
    }
    counted = {
        "prompt_tokens": sum(len(asked["content"].split()) for asked in body["messages"]),
        "completion_tokens": sum(len(v.split()) for v in message.values() if isinstance(v, str)),
    }
    usage = message.pop("usage", counted)
    choices = [choice | {"message": {"role": "assistant"} | message}]
    return {"object": "chat.completion", "model": body["model"], "choices": choices, "usage": usage}
