"""Where llama.cpp's server is, and how to have it compute in float32 as the local engine does."""

import shutil
import sys
from pathlib import Path

_INSTALLED = Path(sys.prefix, "llama.cpp", "bin")
"""Where `make llama` puts it."""
_KERNELS = Path(sys.prefix, "ggml")
"""Where `make bench` puts some that are built for this CPU."""
_OPTIONS = (
    "--model {model} --host 127.0.0.1 --port {port} --offline --no-webui "
    "--cache-type-k f32 --cache-type-v f32 --flash-attn off"
)


def program() -> str | None:
    return shutil.which("llama-server") or shutil.which("llama-server", path=_INSTALLED)


def at_its_best() -> list[str] | None:
    """The command for a timed server. conda-forge's own slow kernels would flatter us."""
    if not (found := program()) or not Path(found).is_relative_to(_INSTALLED):
        return [found] if found else None
    libraries = [str(_KERNELS / f"libggml{part}.so") for part in ("-base", "-cpu", "")]
    return ["env", f"LD_PRELOAD={':'.join(libraries)}", found] if _KERNELS.is_dir() else None


def options(slots: int, context: int, threads: int) -> list[str]:
    sizes = f"--parallel {slots} --ctx-size {slots * context} --threads {threads}"
    return f"{_OPTIONS} {sizes}".split()
