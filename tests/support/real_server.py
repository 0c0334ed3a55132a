"""`transformers serve` on loopback, with a tiny checkpoint."""

import os
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import httpx
import pytest

from tests.support.servers import Processes, free_port, until

CONTEXT = 4096


class Served(NamedTuple):
    url: str
    model: str
    """The name that it is served under, which is also its folder."""


@contextmanager
def serving(model, logs):
    port = free_port()
    with Processes(logs) as processes, httpx.Client() as client:
        process = processes.start(
            *("serve", model, "--host", "127.0.0.1", "--port", port, "--device", "cpu"),
            program=Path(sys.executable).with_name("transformers"),
            env=os.environ | {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"},
        )

        def answers():
            assert process.poll() is None, processes.log
            with suppress(httpx.TransportError):
                return client.get(f"http://127.0.0.1:{port}/health").is_success

        until(answers, every=0.2)
        yield Served(f"http://127.0.0.1:{port}/v1", str(model))


@pytest.fixture(scope="session")
def real_server(tmp_path_factory):
    """Its weights are random, so it writes noise."""
    from transformers import GenerationConfig

    from tests.support import tiny

    folder = tmp_path_factory.mktemp("served")
    model = tiny.random_checkpoint(folder / "model", max_position_embeddings=CONTEXT)
    # Whatever the temperature, this server samples only if the checkpoint says to.
    GenerationConfig(do_sample=True, eos_token_id=0).save_pretrained(model)
    with serving(model, folder) as served:
        yield served
