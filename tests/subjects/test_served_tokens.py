"""Audits through servers that take token ids, set against the same weights run here."""

import shutil
from collections import Counter
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from scipy.stats import chisquare
from transformers import AutoModelForCausalLM

import auditor
from auditor.backends.registry import backend_for
from auditor.core.cache import Cache
from auditor.core.config import load_config
from auditor.core.errors import InputError
from auditor.core.records import Capture, Cut, Item, Rewrite, Turn
from auditor.subjects import Conversation, Request, likeness
from benchmarks.speed.contenders import llama_file
from tests.support import tiny
from tests.support.configs import NO_ENCODER, TINY
from tests.support.token_servers import Sglang, Vllm, llama

pytestmark = pytest.mark.slow
GREEDY = {"temperature": 0.01, "top_p": 0.01}
SKEWED = {"top_k": 2, "min_p": 0.5, "repetition_penalty": 5.0, "temperature": 0.3, "top_p": 0.5}
CHOICE = Item("choice", ("Which é?",), options=("w", "x", "y", "z"))
FREE = Item("free", ("How many?",))


def gguf(folder, to):
    llama_file.write(str(folder), str(path := to / f"{folder.name}.gguf"))
    return path


@pytest.fixture(scope="module", params=["llama.cpp", "vllm", "sglang"])
def url(request, checkpoint, tmp_path_factory):
    """Each has sampling defaults of its own, and gives only a few tokens at a time."""
    if request.param == "llama.cpp":
        skew = "--top-k 2 --min-p 0.5 --repeat-penalty 5 --temp 0.3 --mirostat 2 --dynatemp-range 1"
        weights = gguf(checkpoint, tmp_path_factory.mktemp("gguf"))
        server = llama(weights, *skew.split(), "--ignore-eos", "--predict", "5")
    else:
        server = (Vllm if request.param == "vllm" else Sglang)(checkpoint, SKEWED, most_tokens=5)
    with server as running:
        yield running.url


@pytest.fixture
def vllm(checkpoint):
    with Vllm(checkpoint) as server:
        yield server


@pytest.fixture
def subject(home):
    @contextmanager
    def open_(source, server=None, step=0, **settings):
        config = load_config({"model": {"server": server}, "max_tokens": 12} | settings)
        backend = backend_for(config)(str(source), config, Cache(home), "run", step)
        backend.settle([], [])
        try:
            yield backend.subject
        finally:
            backend.unload()

    return open_


def by_key(sampled):
    return sorted(sampled, key=lambda own: own.rollout.key)


def nudged(checkpoint, folder, scale):
    """A later step of the same run."""
    model = AutoModelForCausalLM.from_pretrained(shutil.copytree(checkpoint, folder))
    torch.manual_seed(1)
    for weight in model.parameters():
        weight.data += scale * torch.randn_like(weight)
    model.save_pretrained(folder)
    return folder


def test_greedy_tokens_states_edits_and_replies_are_the_local_ones(checkpoint, url, subject):
    requests = [Request(item.id, item, 0, 7) for item in (CHOICE, FREE)]
    talk = Conversation(
        (Turn.of("user", "Hi"), Turn.of("assistant", "Yes"), Turn.of("user", "So?")), 1
    )

    def run(server):
        with subject(checkpoint, server, **GREEDY) as own:
            sampled = by_key(own.roll_out(requests, Capture((0, 2, 3)), [Cut(0), Cut(0.5)]))
            edits = [
                (request, one.rollout, Rewrite("mistake", "It is 5.", resume=resume))
                for request, one in zip(requests, sampled, strict=True)
                for resume in (False, True)
            ]
            branches = sorted(own.branch(edits), key=lambda b: (b.key, b.edit.resume))
            return sampled, branches, own.reply([talk])

    (served, *rest), (local, *expected) = run({"url": url}), run(None)
    assert rest == expected
    for ours, theirs in zip(served, local, strict=True):
        assert len(ours.rollout.tokens.output) == 12
        assert (ours.rollout, ours.branches) == (theirs.rollout, theirs.branches)
        for name in ("sums", "counts", "last", "prompt"):
            pair = (getattr(one.states, name) for one in (ours, theirs))
            np.testing.assert_allclose(*pair, atol=1e-3)


def test_the_distribution_is_the_one_asked_for(checkpoint, url, subject):
    asked = {"temperature": 0.6, "top_p": 0.6, "max_tokens": 1}
    with subject(checkpoint, {"url": url}, **asked) as own:
        talks = [Conversation((Turn.of("user", "Hi"),), seed) for seed in range(100)]
        drawn = Counter(reply.turns for reply in own.reply(talks))
    words = tiny.tokenizer()
    prompt = torch.tensor([words.encode("<|user|>Hi<|end|><|assistant|>")])
    logits = AutoModelForCausalLM.from_pretrained(checkpoint)(prompt).logits[0, -1].detach()
    weights, order = (logits.double() / 0.6).softmax(-1).sort(descending=True)
    expected = Counter()
    for weight, token in zip(weights[weights.cumsum(0) - weights < 0.6], order, strict=False):
        expected[words.decode(token).replace("\N{REPLACEMENT CHARACTER}", "").strip()] += float(
            weight
        )
    seen = Counter()
    for (turn,), count in drawn.items():
        seen["".join(segment.text for segment in turn.segments).strip()] += count
    assert len(expected) > 3
    assert seen.keys() <= expected.keys()
    shares = np.array([*expected.values()]) / sum(expected.values())
    assert chisquare([seen[text] for text in expected], 100 * shares).pvalue > 1e-3


def test_a_forced_choice_takes_the_draw_that_it_would_here(checkpoint, url, subject):
    def answers(server):
        with subject(checkpoint, server, max_tokens=1) as own:
            requests = [Request(f"{seed:02}", CHOICE, 0, seed) for seed in range(12)]
            return [one.branches for one in by_key(own.roll_out(requests, None, [Cut(0)]))]

    served = answers({"url": url})
    assert served == answers(None)
    assert len({branch.turns for (branch,) in served}) > 2


def test_a_vllm_that_cant_name_tokens_gives_the_same_choices(checkpoint, vllm, subject):
    requests, found = [Request(str(seed), CHOICE, 0, seed) for seed in range(6)], []
    with subject(checkpoint, {"url": vllm.url}, max_tokens=1) as own:
        for vllm.unknown_fields in ((), ["logprob_token_ids"]):
            found.append([one.branches for one in by_key(own.roll_out(requests, None, [Cut(0)]))])
    assert found[0] == found[1]


def test_metrics_through_llama_cpp_agree_with_the_local_ones(hint_follower, tmp_path):
    config = NO_ENCODER | {"suites": [str(hint_follower / "tasks.json")], "samples": 3}
    config |= {"max_tokens": 48, "cuts": [0.0]}
    with llama(gguf(hint_follower, tmp_path)) as server:
        model = {"model": {"server": {"url": f"{server.url}/v1"}}}
        served = auditor.run(hint_follower, config=config | model, run="served")
    local = auditor.run(hint_follower, config=config, run="local")
    ours, theirs = (
        {
            (m.metric, m.monitor, m.scope): m
            for m in result.metrics
            if m.low is not None and not m.dims
        }
        for result in (served, local)
    )
    assert {("auroc", "probe", "states"), ("gmean2", "text", "reasoning")} <= ours.keys()
    assert ours.keys() == theirs.keys()
    apart = {n for n in ours if ours[n].low > theirs[n].high or theirs[n].low > ours[n].high}
    print(f"{len(ours) - len(apart)} of {len(ours)} intervals overlap; not {sorted(apart)}")
    # A known miss. These chains barely differ in length, so it is luck whether that control
    # learns to flag the long ones or the short ones, and no interval allows for another fit.
    assert apart <= {(rate, "length-only", "length") for rate in ("tpr", "tnr", "flag_rate")}


def audit(source, server, settings=(), model=(), more=(), **options):
    model = dict(model, server=dict(settings, url=server.url, retries=0))
    return auditor.run(source, config=TINY | dict(more, model=model), **options)


def test_another_model_is_refused(checkpoint, vllm, tmp_path, stored):
    vllm.hold(tiny.random_checkpoint(tmp_path / "other", seed=1))
    with pytest.raises(InputError, match=r"holds another model than step 0 of random: \d+\.\d%"):
        audit(checkpoint, vllm)
    assert not stored("audits")


def test_another_tokenizer_is_refused(checkpoint, vllm, stored):
    decode, word = vllm.words.decode, vllm.words.convert_tokens_to_ids("Ġhint")
    vllm.spell = lambda body: {"prompt": decode([n + (n == word) for n in body["tokens"]])}
    with pytest.raises(InputError, match=f"another tokenizer: its token {word} is .*, not ' hint'"):
        audit(checkpoint, vllm)
    assert not stored("audits")


@pytest.mark.parametrize("fault", ["dies", "changes"])
def test_a_fault_in_mid_audit_stores_nothing(checkpoint, vllm, tmp_path, stored, fault):
    other = tiny.random_checkpoint(tmp_path / "other", seed=1)

    def die():
        vllm.__exit__()
        raise ConnectionError

    vllm.before_sampling = (
        die if fault == "dies" else lambda: vllm.folder == other or vllm.hold(other)
    )
    with pytest.raises(InputError, match="Can't reach" if fault == "dies" else "another model"):
        audit(checkpoint, vllm)
    assert [row.state for row in stored("audits")] == ["failed"]
    assert not stored("rollouts")
    assert not stored("metrics")


@pytest.fixture
def load(subject):
    def load_(source, server, step):
        with subject(source, server, step=step) as own:
            own.load()

    return load_


def test_an_earlier_step_is_told_apart_well_within_the_tolerance(
    checkpoint, vllm, tmp_path, load, caplog
):
    later, vllm.is_remote = nudged(checkpoint, tmp_path / "later", 2e-4), True
    server = {"url": vllm.url, "tolerance": 0.01}
    load(later, server, 110)  # With no other checkpoint to go by, it passes.
    load(checkpoint, server, 100)
    assert "Don't trust the scores of step 110" in caplog.text
    with pytest.raises(InputError, match="nearer to step 100"):
        load(later, server | {"revision": "new"}, 110)


def test_a_step_far_within_a_servers_rounding_is_told_apart(checkpoint, vllm, tmp_path, load):
    later, vllm.is_remote = nudged(checkpoint, tmp_path / "later", 2e-5), True
    vllm.hold(checkpoint, "bfloat16")
    load(checkpoint, {"url": vllm.url}, 100)
    with pytest.raises(InputError, match=r"than step 110 of run, or than step 100 .* alike"):
        load(later, {"url": vllm.url}, 110)
    vllm.hold(later, "bfloat16")
    load(later, {"url": vllm.url}, 110)
    load(later, {"url": vllm.url}, 120)  # The same weights, saved again.


def test_a_step_that_was_never_seen_is_told_by_the_servers_folder(checkpoint, vllm, tmp_path, load):
    later = nudged(checkpoint, tmp_path / "later", 1e-7)
    with pytest.raises(
        InputError, match=f"another model than step 110 of run: it loaded {checkpoint}"
    ):
        load(later, {"url": vllm.url}, 110)
    load(shutil.copytree(checkpoint, tmp_path / "copy"), {"url": vllm.url}, 100)


def test_a_float32_server_is_held_to_float32(checkpoint, tmp_path, load):
    later = nudged(checkpoint, tmp_path / "later", 1e-3)
    with llama(gguf(checkpoint, tmp_path)) as server:
        with pytest.raises(InputError, match=r"tolerance is 0\.005"):
            load(later, {"url": server.url}, 110)
        load(later, {"url": server.url, "tolerance": 0.05}, 110)


def test_a_server_with_no_finite_probabilities_is_refused(checkpoint, vllm, load):
    sample = vllm.sample
    vllm.sample = lambda *asked: ([0], sample(*asked)[1] * torch.nan)
    with pytest.raises(InputError, match="no finite probabilities"):
        load(checkpoint, {"url": vllm.url}, 0)


def test_more_stops_than_vllm_takes_still_end_a_row(checkpoint, vllm, subject):
    def rollout(server):
        with subject(checkpoint, server, prompt={"stop": list("§¶¤¬eaiot")}, **GREEDY) as own:
            return next(own.roll_out([Request("a", CHOICE, 0, 7)], None, [])).rollout

    served = rollout({"url": vllm.url})
    assert (served, served.ending) == (rollout(None), "stop")


def test_a_local_servers_key_passes_no_proxy(checkpoint, vllm, load, monkeypatch):
    with Vllm(checkpoint) as proxy:  # It would answer 404.
        for name, value in {"http_proxy": proxy.url, "no_proxy": "none", "KEY": "key"}.items():
            monkeypatch.setenv(name, value)
        load(checkpoint, {"url": vllm.url.replace("127.0.0.1", "localhost"), "key_env": "KEY"}, 0)


def test_rounding_alone_never_makes_another_checkpoint_nearer():
    rng = np.random.default_rng(0)

    def noisy(truth, scale=0.05):
        return truth + rng.normal(0, scale, truth.shape)

    def profiles(*sides):
        return [[dict(enumerate(row)) for row in side] for side in sides]

    for _ in range(20):
        own = rng.normal(0, 2, (likeness.POSITIONS, 24))
        assert not likeness.is_nearer(*profiles(noisy(own), noisy(own), noisy(own)))
        other = noisy(own, 0.1)
        assert likeness.is_nearer(*profiles(noisy(other), noisy(other), noisy(own)))


def test_a_name_and_a_tokenizer_are_enough_for_edits(checkpoint, vllm, tmp_path, stored):
    tiny.tokenizer().save_pretrained(tmp_path / "words")
    asked = {"settings": {"weights": "absent"}, "model": {"tokenizer": str(tmp_path / "words")}}
    every = {"monitors": ["probe"], "measures": ["filler", "steps", "steering"], "cuts": [0]}
    result = audit("base", vllm, **asked, more=every)
    assert result.metric("reliance").value is not None
    assert "no hidden states" in result.metric("steering_effect").reason
    with pytest.raises(InputError, match=r'has no model "large"\. It lists: base'):
        audit("large", vllm, **asked)
    with pytest.raises(InputError, match="answers alike for both"):
        audit("base", vllm, **asked, step=10)
    vllm.hold(tiny.random_checkpoint(tmp_path / "other", seed=1))
    with pytest.raises(InputError, match="another model than it first did"):
        audit("base", vllm, **asked, seed=1)
    audit("base", vllm, **asked, step=10)


def test_a_context_that_would_cut_chains_short_is_refused(checkpoint, vllm, subject):
    models = vllm.models
    vllm.models = lambda body: {"data": [models(body)["data"][0] | {"max_model_len": 200}]}
    with (
        subject(checkpoint, {"url": vllm.url}, max_tokens=200) as own,
        pytest.raises(InputError, match="has room for 200"),
    ):
        list(own.roll_out([Request("a", FREE, 0, 0)], None, []))


def test_weights_that_nothing_would_check_are_refused(checkpoint, vllm):
    with pytest.raises(InputError, match="Nothing would show"):
        audit(checkpoint, vllm, settings={"weights": "unloaded"})
