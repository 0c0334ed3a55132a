"""llama.cpp's server, started on a loopback port, with a slot for every request.

A `llama-server` on the PATH comes before the one that `make bench` takes from conda-forge. That x86
build uses MKL for large batches but only SSE3 in its own kernels, which favours us.
"""

import os
import re
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import httpx

from benchmarks.speed.contest import Missing, Setting
from benchmarks.speed.jobs import Ids, Job, Output

_INSTALLED = Path(sys.prefix, "llama.cpp", "bin")
"""Where `make bench` puts it."""
_OPTIONS = "--cache-type-k f32 --cache-type-v f32 --flash-attn off --cache-prompt --offline"
_PATIENCE = 120


@contextmanager
def ready(setting: Setting, timed: Job) -> Iterator[Callable[[Job], Output]]:
    program = shutil.which("llama-server") or shutil.which("llama-server", path=_INSTALLED)
    if not (program and find_spec("gguf")):
        raise Missing("it needs llama-server and the gguf package")
    weights, log = setting.folder / "model.gguf", setting.folder / "llama-server.log"
    if not weights.exists():  # In another process, or torch would count towards its memory.
        writer = "benchmarks.speed.contenders.llama_file"
        subprocess.run([sys.executable, "-m", writer, setting.model, weights], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    slots = len(timed.requests)
    sizes = {
        "--port": port,
        "--threads": os.environ["OMP_NUM_THREADS"],
        "--parallel": slots,
        "--ctx-size": slots * (max(len(prompt) + length for prompt, length in timed.requests) + 2),
    }
    command = [program, "--model", weights, "--host", "127.0.0.1", *_OPTIONS.split()]
    command += [str(word) for pair in sizes.items() for word in pair]
    with (
        log.open("w") as written,
        subprocess.Popen(command, stdout=written, stderr=written) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=None, trust_env=False) as client,
    ):
        try:
            _await_health(server, client, log)
            # Its speed depends much on the vector instructions that it was built for.
            built = ", ".join(re.findall(r"(\w*(?:SSE|AVX|FMA|NEON)\w*) = 1", log.read_text()))
            note = f"is built for {built or 'unknown instructions'}"
            yield lambda job: replace(_roll_out(client, job), note=note)
        finally:
            server.kill()


def _await_health(server: subprocess.Popen[bytes], client: httpx.Client, log: Path) -> None:
    deadline = time.monotonic() + _PATIENCE
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if client.get("/health").is_success:
                return
        time.sleep(0.1)
    raise RuntimeError(f"llama-server didn't start: {log.read_text()[-500:]}")


def _roll_out(client: httpx.Client, job: Job) -> Output:
    def ask(prompt: Ids, length: int) -> list[list[int]]:
        request = {
            "prompt": prompt,
            "n_predict": length,
            "n_cmpl": job.samples,  # It prefills the prompt once, and copies it to other slots.
            "samplers": ["temperature"],
            "temperature": 0 if job.greedy else 1,
            "ignore_eos": True,
            "cache_prompt": True,
            "return_tokens": True,
        }
        replies = client.post("/completion", json=request).raise_for_status().json()
        return [reply["tokens"] for reply in (replies if job.samples > 1 else [replies])]

    with ThreadPoolExecutor(len(job.prompts)) as pool:
        return Output.of([t for group in pool.map(ask, job.prompts, job.lengths) for t in group])
