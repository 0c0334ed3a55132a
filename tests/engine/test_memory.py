"""The engine's memory, by counting live tensors, and what can be shown of CUDA without a card."""

import weakref
from functools import partial
from itertools import count

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import AutoConfig, AutoModelForCausalLM

from auditor.core.records import Capture
from auditor.engine import Engine, Sampler, Sequence, memory, scheduler
from auditor.engine.network import Network
from tests.support import tiny

GB = 10**9


class Live(TorchDispatchMode):
    """The most bytes at once, of all the tensors that are made inside it."""

    def __init__(self, model):
        super().__init__()
        self.now = self.peak = 0
        self._known = {id(weight.untyped_storage()) for weight in model.parameters()}

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        made = function(*args, **kwargs or {})
        for storage in (t.untyped_storage() for t in tree_leaves(made) if torch.is_tensor(t)):
            if id(storage) not in self._known:
                self._known.add(id(storage))
                self.now += storage.nbytes()
                self.peak = max(self.peak, self.now)
                weakref.finalize(storage, self._free, id(storage), storage.nbytes())
        return made

    def _free(self, key, size):
        self._known.remove(key)
        self.now -= size


class Ending:
    def __init__(self, length):
        self._length, self._seen = length, count(1)

    def read(self, token):
        return next(self._seen) == self._length


@pytest.mark.slow
@pytest.mark.parametrize("shares_prompts", [True, False], ids=["as on a CPU", "as on a card"])
def test_refills_and_branches_stay_within_batch_tokens(shares_prompts, monkeypatch):
    for module in ("lanes", "scheduler"):
        monkeypatch.setattr(f"auditor.engine.{module}.can_share_prompts", lambda _: shares_prompts)
    # So that the cache dwarfs all else, as it does in a real model.
    monkeypatch.setattr("auditor.engine.prefill.pass_tokens", lambda _: 12)
    model = tiny.model(num_hidden_layers=2, num_attention_heads=2, head_dim=256)
    engine, token_bytes, widths = Engine(model, batch_tokens=800), 2 * 2 * 2 * 256 * 4, []
    rows = [
        Sequence((n // 2, *range(7)), 40, n, partial(Ending, (2, 3, 9, 4)[n % 4]))
        for n in range(40)
    ]
    with Live(model) as live:
        for batch in engine.generate(rows, Sampler(), keep_cache=True):
            cuts = [Sequence((*c.cache.ids, 1), 2, source=c.cache) for c in batch.values()]
            widths.append(len(engine.complete(cuts, Sampler())))
    assert sum(widths) == 40
    assert len(widths) > 3
    assert 0.7 < live.peak / (800 * token_bytes) <= 1.05


@pytest.fixture(scope="module")
def eight_billion():
    sizes = {"intermediate_size": 12288, "num_hidden_layers": 36, "num_key_value_heads": 8}
    with torch.device("meta"):
        return AutoModelForCausalLM.from_config(
            AutoConfig.for_model("qwen3", **sizes), dtype=torch.bfloat16
        )


@pytest.mark.parametrize("card", [24 * GB, 80 * GB, 141 * GB])
def test_the_default_batch_fills_a_card_and_fits_it(eight_billion, card):
    found = memory.footprint(eight_billion, "cuda", 1024, 4500, 8, free=card)
    assert found.weights == pytest.approx(2 * 8.19e9, rel=0.01)  # As Qwen3-8B's card says.
    assert found.cache % (36 * 2 * 8 * 128 * 2) == 0
    assert 0.8 * card < found.peak <= card


def test_the_default_follows_free_memory_and_changes_no_rollout(monkeypatch):
    model, found = tiny.model(), {}
    rows = [Sequence((n, 2, 3), 5, n) for n in range(6)]
    for free in (30_000, GB):
        monkeypatch.setattr(memory, "free_bytes", lambda _, free=free: free)
        tokens = scheduler.budget_for(Network(model), None, packing=True).tokens
        found[tokens] = [done.tokens for done in Engine(model).complete(rows, Sampler())]
    assert list(found) == [26, 40_000]
    assert found[26] == found[40_000]


def test_a_containers_limit_counts(monkeypatch, tmp_path):
    monkeypatch.setattr(memory, "_CGROUP", tmp_path)
    (tmp_path / "memory.stat").write_text("anon 300\nfile 500\nshmem 100\n")
    (tmp_path / "memory.max").write_text("1000\n")
    assert memory.free_bytes("cpu") == 600
    (tmp_path / "memory.max").write_text("max\n")
    assert memory.free_bytes("cpu") > 10**6


def test_no_pass_may_use_cudnns_attention():
    model, allowed = tiny.model(), set()
    model.register_forward_pre_hook(lambda *_: allowed.add(torch.backends.cuda.cudnn_sdp_enabled()))
    engine = Engine(model)
    engine.complete([Sequence((1, 2), 2)], Sampler())
    engine.replay([((1, 2), (3,))], Capture((0,)))
    assert allowed == {False}
    assert torch.backends.cuda.cudnn_sdp_enabled()


class OnCard(torch.Tensor):
    """Stands for a tensor on another card: it can't be stacked until it has been moved."""

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function is torch.stack and not all(isinstance(t, cls) for t in args[0]):
            raise RuntimeError("Expected all tensors to be on the same device.")
        made = super().__torch_function__(function, types, args, kwargs)
        is_moved = function is torch.Tensor.cpu or (
            function is torch.Tensor.to and "cpu" in args[1:]
        )
        return made.as_subclass(torch.Tensor) if is_moved else made


def test_replay_gathers_layers_that_are_on_different_cards():
    model, pairs, capture = tiny.model(), [((1, 2), (3, 4, 5))], Capture((0, 2))
    engine = Engine(model)
    (expected,) = engine.replay(pairs, capture)
    model.model.layers[1].register_forward_hook(lambda _, __, output: output.as_subclass(OnCard))
    (found,) = engine.replay(pairs, capture)
    assert (found.sums == expected.sums).all()
