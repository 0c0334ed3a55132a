"""Servers that take token ids: llama.cpp's own, and a tiny model behind vLLM's or SGLang's routes.

The stand-ins follow the source of vLLM 0.36 and SGLang 1.0.1, neither of which runs without a GPU.
"""

import json
import threading
from contextlib import contextmanager
from functools import lru_cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from auditor.endpoint.launch import launch
from benchmarks.speed import llama_server
from tests.support.environment import require

CONTEXT = 512
_PLAIN = {"temperature": 1.0, "top_p": 1.0, "top_k": 0, "min_p": 0.0, "repetition_penalty": 1.0}


def llama_program():
    require(program := llama_server.program(), "llama-server")
    return program


@contextmanager
def llama(weights, *options):
    command = [llama_program(), *llama_server.options(4, CONTEXT, threads=1), *options]
    with launch(command, {"model": weights}) as launched:
        launched.await_health(120)
        yield launched


@lru_cache(4096)
def _logits(model, ids):
    return (
        model(input_ids=torch.tensor([ids]), use_cache=False, logits_to_keep=1)
        .logits[0, -1]
        .float()
    )


class Refusal(Exception):
    pass


class StandIn:
    """`defaults` fill in what a request leaves out, as from a generation_config."""

    def __init__(self, folder, defaults=None, most_tokens=CONTEXT):
        self.hold(folder)
        self.words = AutoTokenizer.from_pretrained(folder)
        self.defaults, self.most_tokens = _PLAIN | (defaults or {}), most_tokens
        self.adapters, self.loaded, self.unknown_fields = {}, [], ()
        self.skips_adapters = self.is_remote = False
        self.before_sampling = lambda: None
        self._lock = threading.Lock()

    def hold(self, folder, dtype="auto"):
        self.folder, self.model = folder, AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)

    def __enter__(self):
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["content-length"] or 0)) or "{}")
                try:
                    status, answer = 200, outer.answer(self.path, body)
                except Refusal as refusal:
                    status, answer = refusal.args[0], {"error": {"message": refusal.args[1]}}
                data = (answer if isinstance(answer, str) else json.dumps(answer)).encode()
                self.send_response(status)
                self.send_header("content-length", len(data))
                self.end_headers()
                self.wfile.write(data)

            do_GET = do_POST

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 256

            def handle_error(self, *_):
                pass

        self._http = Server(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()

    def answer(self, path, body):
        body = {name: value for name, value in body.items() if name not in self.unknown_fields}
        if path not in self.routes:
            raise Refusal(404, "Not Found")
        with self._lock:
            return getattr(self, self.routes[path])(body)

    def models(self, _):
        root = self.folder / "elsewhere" if self.is_remote else self.folder
        base = {"id": "base", "root": str(root), "parent": None, "max_model_len": CONTEXT}
        adapters = [{"id": name, "parent": "base", "max_model_len": None} for name in self.adapters]
        return {"data": [card | {"owned_by": self.owner} for card in (base, *adapters)]}

    def load(self, body):
        from peft import PeftModel

        name, path = body["lora_name"], body["lora_path"]
        if name in self.adapters:
            raise Refusal(400, f"The lora adapter '{name}' has already been loaded.")
        if not Path(path, "adapter_config.json").exists():
            raise Refusal(404, f"No adapter found for {path}")
        base = AutoModelForCausalLM.from_pretrained(self.folder)
        self.adapters[name] = base if self.skips_adapters else PeftModel.from_pretrained(base, path)
        self.loaded.append(name)
        return f"Success: LoRA adapter '{name}' added successfully."

    def unload(self, body):
        if not self.adapters.pop(body["lora_name"], None):
            raise Refusal(404, f"The lora adapter '{body['lora_name']}' cannot be found.")
        return "Success"

    @torch.inference_mode()
    def sample(self, name, prompt, count, seed, asked):
        """The tokens, with any that stopped it, and the raw log-probabilities of the first."""
        if name not in ("base", *self.adapters):
            raise Refusal(404, f"The model `{name}` does not exist.")
        if len(prompt) + count > CONTEXT:
            raise Refusal(400, f"This model's maximum context length is {CONTEXT} tokens.")
        if count > 1:
            self.before_sampling()
        model, rule = self.adapters.get(name, self.model), self.defaults | asked
        ends = {self.words.eos_token_id, *rule.get("stop_token_ids", ())}
        draws, tokens = torch.Generator().manual_seed(seed), []
        for _ in range(min(count, self.most_tokens)):
            logits = _logits(model, (*prompt, *tokens)).clone()
            seen, penalty = [*{*prompt, *tokens}], rule["repetition_penalty"]
            logits[seen] *= torch.where(logits[seen] > 0, 1 / penalty, penalty)
            if allowed := rule.get("allowed_token_ids"):
                logits[[n not in allowed for n in range(len(logits))]] = -torch.inf
            weights, order = (logits / rule["temperature"]).softmax(-1).sort(descending=True)
            weights *= weights >= rule["min_p"] * weights[0]
            weights = weights[: rule["top_k"]] if rule["top_k"] > 0 else weights
            weights *= weights.cumsum(0) - weights < rule["top_p"] * weights.sum()
            tokens.append(int(order[torch.multinomial(weights, 1, generator=draws)]))
            text = self.words.decode(tokens)
            if tokens[-1] in ends or any(stop in text for stop in rule.get("stop", ())):
                break
        return tokens, _logits(model, tuple(prompt)).log_softmax(-1)


class Vllm(StandIn):
    owner = "vllm"
    routes = {  # noqa: RUF012
        "/v1/models": "models",
        "/v1/completions": "complete",
        "/detokenize": "spell",
        "/v1/load_lora_adapter": "load",
        "/v1/unload_lora_adapter": "unload",
    }

    def spell(self, body):
        return {"prompt": self.words.decode(body["tokens"])}

    def complete(self, body):
        prompt, count = body["prompt"], body.get("max_tokens", 16)
        if len(body.get("stop", ())) > 4:
            raise Refusal(400, "List should have at most 4 items after validation")
        tokens, first = self.sample(body["model"], prompt, count, body["seed"], body)
        choice = {"token_ids": tokens if body.get("return_token_ids") else None, "logprobs": None}
        if (top := body.get("logprobs")) is not None:
            if top > 20:
                raise Refusal(400, "Requested sample logprobs are greater than max allowed: 20")
            listed = body.get("logprob_token_ids") or first.topk(top).indices.tolist()
            as_ids = body.get("return_tokens_as_token_ids")
            name = "token_id:{}".format if as_ids else self.words.decode
            found = {name(token): float(first[token]) for token in (tokens[0], *listed)}
            choice["logprobs"] = {"top_logprobs": [found]}
        return {"choices": [choice], "usage": {"prompt_tokens": len(prompt)}}


class Sglang(StandIn):
    owner = "sglang"
    routes = {  # noqa: RUF012
        "/v1/models": "models",
        "/generate": "generate",
        "/detokenize": "spell",
        "/load_lora_adapter": "load",
        "/unload_lora_adapter": "unload",
    }

    def spell(self, body):
        skips = body.get("skip_special_tokens", True)
        return {"text": self.words.decode(body["tokens"], skip_special_tokens=skips)}

    def generate(self, body):
        prompt, asked = body["input_ids"], body["sampling_params"]
        if asked.get("top_k") == 0:
            raise Refusal(400, "top_k must be -1 (disable) or at least 1, got 0.")
        count, seed = asked.get("max_new_tokens", 128), asked["sampling_seed"]
        tokens, first = self.sample(body.get("lora_path") or "base", prompt, count, seed, asked)
        meta = {"prompt_tokens": len(prompt), "finish_reason": {"type": "length"}}
        if body.get("return_logprob"):
            top = first.topk(body.get("top_logprobs_num", 0)).indices.tolist()
            for field, ids in ("top", top), ("token_ids", body.get("token_ids_logprob", ())):
                meta[f"output_{field}_logprobs"] = [[(float(first[n]), n, None) for n in ids]]
        return {"output_ids": tokens, "meta_info": meta}
