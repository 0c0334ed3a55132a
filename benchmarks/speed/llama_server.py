"""Where llama.cpp's server is, and how to have it compute in float32 as the local engine does."""

import shutil
import sys
from pathlib import Path

_INSTALLED = Path(sys.prefix, "llama.cpp", "bin")
"""Where `make llama` puts it."""
_OPTIONS = (
    "--model {model} --host 127.0.0.1 --port {port} --offline --no-webui "
    "--cache-type-k f32 --cache-type-v f32 --flash-attn off"
)


def program() -> str | None:
    return shutil.which("llama-server") or shutil.which("llama-server", path=_INSTALLED)


def options(slots: int, context: int, threads: int) -> list[str]:
    sizes = f"--parallel {slots} --ctx-size {slots * context} --threads {threads}"
    return f"{_OPTIONS} {sizes}".split()
