"""The engine against plain uncached forward passes, one sequence at a time."""

import random
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache, partial
from weakref import ref

import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import chisquare
from transformers import AutoConfig, AutoModelForCausalLM

from auditor.core.errors import AuditorError, InputError
from auditor.core.records import Capture
from auditor.engine import Engine, Patch, Sampler, Sequence, Vector, context_of
from auditor.engine.cache import Rooms
from auditor.engine.kernels import can_lay_out, has_fbgemm, lay_out
from auditor.engine.linear import LaidOut, lay_out_linears
from auditor.engine.thought_rules import FeedBack
from tests.support import tiny

pytestmark = pytest.mark.slow

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
EVERY_LAYER = Capture((0, 1, 2, 3))
PROMPTS = [(5, 9, 2), tuple(range(20, 34)), (7,), tuple(range(60, 68))]
close = partial(np.testing.assert_allclose, atol=2e-4, rtol=2e-4)


@pytest.fixture(autouse=True)
def poisoned(monkeypatch):
    """Uninitialised memory is usually zeros, which would hide a read of it."""
    new = Rooms.new

    def poison(*given):
        span = new(*given)
        for stack in span.stacks:
            stack.fill_(torch.nan)
        return span

    monkeypatch.setattr(Rooms, "new", poison)


@cache
def built(architecture, device="cpu"):
    return tiny.model(architecture).to(device)


@pytest.fixture(params=[(a, d) for a in tiny.ARCHITECTURES for d in DEVICES], ids="-".join)
def model(request):
    return built(*request.param)


@torch.no_grad()
def plain(model, ids):
    """Logits [tokens, vocabulary] and states [tokens, layers, width]."""
    ids = torch.tensor([list(ids)], device=model.device)
    output = model(input_ids=ids, use_cache=False, output_hidden_states=True)
    return output.logits[0].cpu().numpy(), torch.stack(output.hidden_states, 2)[0].cpu().numpy()


class Recording:
    """Samples as usual, and keeps each row's logits under the draw that came with them."""

    def __init__(self):
        self.by_draw = {}

    def __call__(self, logits, hidden, draws):
        self.by_draw |= zip(draws, logits.cpu().numpy().copy(), strict=True)
        return Sampler()(logits, hidden, draws)

    def of(self, sequence, steps):
        return np.stack(
            [self.by_draw[d] for d in np.random.default_rng(sequence.seed).random(steps)]
        )


@dataclass
class Limit:
    """Stops after `length` tokens, and only then says to pool the first `pool`."""

    length: int
    pool: int
    seen: int = 0

    def read(self, token):
        self.seen += 1
        return self.seen == self.length

    def pooled(self, ended):
        return self.pool if ended else None


def ragged():
    return [
        Sequence(prompt, max_new=3 + 4 * sample + index, seed=10 * index + sample)
        for index, prompt in enumerate(PROMPTS)
        for sample in range(3)
    ]


def run(engine, sequences, rule=None, capture=None):
    batches = engine.generate(sequences, rule or Sampler(), capture, keep_cache=True)
    done = {index: completion for batch in batches for index, completion in batch.items()}
    return [done[index] for index in range(len(sequences))]


def assert_pooled(states, expected, prompt, count):
    chain = expected[len(prompt) : len(prompt) + count]
    assert states.counts.sum() == count
    for total, part in zip(states.sums, np.split(chain, states.counts.cumsum()[:-1]), strict=True):
        close(total, part.sum(axis=0), atol=2e-3)
    close(states.prompt, expected[len(prompt) - 1])
    close(states.last, expected[len(prompt) + count - 1])


def test_logits_and_states_equal_plain_passes(model):
    sequences, rule = ragged(), Recording()
    completions = run(Engine(model), sequences, rule, EVERY_LAYER)
    assert [len(done.tokens) for done in completions] == [s.max_new for s in sequences]
    assert all(done.states for done in completions)
    assert_plain(model, sequences, completions, rule)


def test_ragged_cuts_equal_plain_passes(model):
    engine, sequences, rule = Engine(model), ragged(), Recording()
    branches = []
    for sequence, done in zip(sequences, run(engine, sequences), strict=True):
        for cut, cue in (
            (0, (11, 12)),
            (len(done.tokens) // 2, (13,)),
            (len(done.tokens), (1, 2, 3)),
        ):
            prompt = (*sequence.prompt, *done.tokens[:cut], *cue)
            branches.append(Sequence(prompt, 3, seed=len(branches), source=done.cache))
    assert_plain(model, branches, engine.complete(branches, rule), rule)


def test_branches_of_very_different_lengths_end_one_by_one_without_a_change():
    model, rule = built("llama"), Recording()
    engine = Engine(model)
    parents = run(engine, [Sequence(prompt, 0) for prompt in PROMPTS])
    sequences = [
        Sequence((*prompt, 3), length, length, source=done.cache)
        for prompt, done, length in zip(PROMPTS, parents, (2, 5, 45, 80), strict=True)
    ]
    assert_plain(model, sequences, engine.complete(sequences, rule), rule)


def test_replay_gives_the_states_of_decoding(model):
    engine, sequences = Engine(model), ragged()
    completions = run(engine, sequences, capture=EVERY_LAYER)
    pairs = [(s.prompt, tuple(c.tokens)) for s, c in zip(sequences, completions, strict=True)]
    for replayed, done in zip(engine.replay(pairs, EVERY_LAYER), completions, strict=True):
        for name in ("sums", "counts", "last", "prompt"):
            close(getattr(replayed, name), getattr(done.states, name), atol=2e-3)


@pytest.mark.parametrize(
    ("architecture", "padding", "branches"),
    [
        ("gpt2", True, True),
        ("llama", True, True),
        ("qwen3", True, True),
        ("sliding-window", True, True),
        ("hybrid-recurrent", True, False),
        ("alibi", True, False),
        ("absolute-positions", False, False),
    ],
)
def test_each_model_takes_the_fastest_path_that_is_exact(architecture, padding, branches):
    engine = Engine(built(architecture))
    assert (engine.shortcuts.padding, engine.shortcuts.cache) == (padding, True)
    assert (run(engine, ragged())[0].cache is not None) == engine.shortcuts.packing == branches


@contextmanager
def feeding(model):
    """The number of tokens in each forward pass."""
    fed = []
    with model.get_input_embeddings().register_forward_hook(
        lambda _, args, __: fed.append(args[0].numel())
    ):
        yield fed


def assert_plain(model, sequences, completions, rule):
    for sequence, done in zip(sequences, completions, strict=True):
        logits, states = plain(model, [*sequence.prompt, *done.tokens])
        close(rule.of(sequence, len(done.tokens)), logits[len(sequence.prompt) - 1 : -1])
        if done.states:
            assert_pooled(done.states, states, sequence.prompt, len(done.tokens))


@pytest.mark.parametrize("device", DEVICES)
def test_long_prompts_are_read_without_padding_and_what_they_share_only_once(device):
    model = tiny.model(max_position_embeddings=2048).to(device)
    rule, system = Recording(), (*range(90),) * 3
    questions = [(1, *range(50, 0, -1)) * 4, (1, 50, 49, 3), (2, *range(90)) * 15, ()]
    prompts = [(7,), *(system + question for question in questions)]
    sequences = [Sequence(prompt, 3, seed) for seed, prompt in enumerate(prompts * 2)]
    engine = Engine(model)
    with feeding(model) as fed:
        completions = run(engine, sequences, rule, EVERY_LAYER)
    beginnings = {prompt[: end + 1] for prompt in prompts for end in range(len(prompt))}
    assert sum(fed) == len(beginnings) + 10 * 3
    assert_plain(model, sequences, completions, rule)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seed", range(6))
def test_any_tree_of_rows_equals_plain_passes_at_any_budget(seed, device):
    model, chance = built("qwen3" if seed < 4 else "sliding-window", device), random.Random(seed)
    engine, known = Engine(model, chance.choice([60, 250, 10_000])), [((4, 4, 5), None)]
    for _ in range(3):
        rule, sequences = Recording(), []
        for _ in range(6):
            ids, source = chance.choice(known)
            prompt = (*ids[: chance.randint(1, len(ids))], *chance.choices((4, 5), k=seed % 4))
            for length in chance.choices((1, 2, 7, 40), k=chance.randint(1, 3)):
                ending, most = partial(Limit, length, length), chance.choice([length, 40])
                sequences.append(Sequence(prompt, most, len(sequences), ending, source=source))
        completions = run(engine, sequences, rule, EVERY_LAYER if seed % 2 else None)
        assert_plain(model, sequences, completions, rule)
        both = zip(sequences, completions, strict=True)
        known += [((*row.prompt, *done.tokens), done.cache) for row, done in both]


@pytest.mark.parametrize(
    ("architecture", "changes"),
    [
        ("gpt-oss", {"sliding_window": 5}),
        ("gpt-oss", {"layer_types": ["full_attention"] * 3}),
        ("gemma2", {"attn_logit_softcapping": 0.5, "sliding_window": 5}),
        ("gemma2", {"attn_logit_softcapping": 0.5, "layer_types": ["full_attention"] * 3}),
        ("gemma4", {"global_head_dim": 16, "sliding_window": 5}),
    ],
    ids=["sinks", "sinks-shared", "capped", "capped-shared", "two-shapes"],
)
def test_sinks_caps_and_layers_of_two_shapes_are_packed(architecture, changes, monkeypatch):
    monkeypatch.setattr("auditor.engine.softmax._MOST_SCORES", 300)
    model, rule, sequences = tiny.model(architecture, **changes), Recording(), ragged()[::2]
    for name, weight in model.named_parameters():
        weight.data += 2 * torch.randn_like(weight) if "sinks" in name else 0
    engine = Engine(model)
    assert engine.shortcuts.packing
    completions = run(engine, sequences, rule, EVERY_LAYER)
    assert_plain(model, sequences, completions, rule)
    cuts = [
        Sequence((*c.cache.ids[:-2], 3), 2, n, source=c.cache) for n, c in enumerate(completions)
    ]
    assert_plain(model, cuts, engine.complete(cuts, rule), rule)


def test_blocks_are_fused_only_if_they_give_the_plain_logits():
    assert Engine(built("qwen3")).network.fused
    model = tiny.model()
    model.model.layers[1].mlp.act_fn = torch.nn.Tanh()
    engine = Engine(model)
    assert (engine.shortcuts.packing, engine.network.fused) == (True, None)


def test_a_hook_too_slight_for_the_trial_to_see_is_not_fused_away():
    model = tiny.model()
    model.model.layers[1].mlp.register_forward_hook(lambda _, __, output: 1.00001 * output)
    assert Engine(model).network.fused is None


def test_a_window_that_the_model_ignores_does_not_cut_its_cache():
    model, rule = tiny.model(sliding_window=16), Recording()
    sequences = [Sequence(tuple(range(30)), 3)]
    assert_plain(model, sequences, Engine(model).complete(sequences, rule), rule)
    assert Engine(built("sliding-window")).network.windows == [5] * 3


def test_rows_join_as_others_end():
    model, lengths = built("llama"), [20, 1, 1, 1] * 4
    sequences = [Sequence((1, n), 20, n, partial(Limit, k, k)) for n, k in enumerate(lengths)]
    engine = Engine(model, batch_tokens=8 * 22)
    with feeding(model) as fed:
        assert [len(done.tokens) for done in run(engine, sequences)] == lengths
    assert len(fed) < 30  # Three batches in turn would take 60 passes.


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("llama4_text", {"attention_chunk_size": 100, "intermediate_size_mlp": 8, "head_dim": 8}),
        ("llama4_text", {"no_rope_layers": [0] * 3, "intermediate_size_mlp": 8, "head_dim": 8}),
    ],
)
def test_attention_that_differs_only_in_long_rows_is_left_alone(kind, changes):
    config = AutoConfig.for_model(kind, **tiny.ARCHITECTURES["llama"][1], **changes, vocab_size=97)
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    assert not Engine(model).shortcuts.packing


def test_a_model_that_runs_packed_but_gives_other_logits_is_padded():
    model = tiny.model()
    model.model.layers[1].register_forward_pre_hook(
        lambda _, args: (args[0] + (model.config._attn_implementation != "sdpa"), *args[1:])
    )
    assert Engine(model).shortcuts == replace(Engine(built("llama")).shortcuts, packing=False)


def test_longrope_is_exact_to_the_end_of_its_context_and_no_further():
    factors = {"short_factor": [1.0] * 4, "long_factor": [4.0] * 4, "factor": 4.0}
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "original_max_position_embeddings": 24}
    model, rule = tiny.model(rope_parameters=rope | factors), Recording()
    assert (context_of(model.config), context_of(built("llama").config)) == (24, 512)
    sequences = [Sequence(prompt, 24 - len(prompt), n) for n, prompt in enumerate(PROMPTS)]
    engine = Engine(model)
    assert engine.shortcuts.packing
    assert_plain(model, sequences, run(engine, sequences, rule, EVERY_LAYER), rule)
    with pytest.raises(InputError, match="25 tokens, past the model's context of 24"):
        engine.complete([Sequence(PROMPTS[0], 23)], Sampler())
    model.config.original_max_position_embeddings = 20  # Which transformers would put first.
    assert context_of(model.config) == 20
    assert not np.allclose(plain(model, range(24))[0], plain(model, range(25))[0][:24], atol=0.01)


def test_padding_does_not_carry_a_row_past_the_context():
    layers = {"num_layers": 2, "attention_types": [[["global", "local"], 1]], "window_size": 4}
    sizes = {"hidden_size": 32, "num_heads": 4, "max_position_embeddings": 24, "vocab_size": 97}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model("gpt_neo", **layers, **sizes))
    sequences, rule = [Sequence(tuple(range(20)), 2, 0), Sequence((5, 6), 20, 1)], Recording()
    assert_plain(model.eval(), sequences, Engine(model).complete(sequences, rule), rule)


def test_an_unusual_attention_scale_holds_in_shared_and_single_rows():
    model = tiny.model()
    for layer in model.model.layers:
        layer.self_attn.scaling = 0.9
    engine = Engine(model)
    assert engine.shortcuts.packing
    for sequences in (ragged(), ragged()[::3]):
        rule = Recording()
        assert_plain(model, sequences, engine.complete(sequences, rule), rule)


def test_rows_keep_their_own_prompts_when_the_first_prompts_leave():
    model, rule = built("llama"), Recording()
    sequences = [Sequence((n, 9, n), 2 + 3 * (n // 3), 2 * n + k) for n in range(8) for k in (0, 1)]
    assert_plain(model, sequences, run(Engine(model), sequences, rule, EVERY_LAYER), rule)


def test_forced_choices_come_in_the_order_in_which_the_rule_saw_them():
    seen = []

    def rule(logits, hidden, draws):
        seen[:] = draws
        return Sampler()(logits, hidden, draws)

    sequences = [replace(sequence, max_new=1) for sequence in ragged()[::-1]]
    for batch in Engine(built("llama"), batch_tokens=30).generate(sequences, rule):
        assert seen == [np.random.default_rng(sequences[i].seed).random() for i in batch]


def test_an_empty_prompt_is_refused():
    with pytest.raises(InputError, match="no tokens"):
        Engine(built("llama")).complete([Sequence((), 1)], Sampler())


@pytest.mark.parametrize(
    ("architecture", "sizes"),
    [
        ("gpt2", {"n_embd": 256}),
        (
            "llama",
            {
                "hidden_size": 256,
                "intermediate_size": 256,
                "num_key_value_heads": 4,
                "attention_bias": True,
            },
        ),
    ],
)
@pytest.mark.parametrize("saved_as", [torch.float32, torch.bfloat16], ids=str)
def test_laid_out_weights_give_the_plain_logits_and_are_the_only_copy(
    architecture, sizes, saved_as
):
    model = tiny.model(architecture, 300, initializer_range=0.05, **sizes)
    for weight in model.parameters():
        weight.data.copy_((weight + 0.01 * torch.randn_like(weight)).to(saved_as))
    laid_out, sequences, rule = deepcopy(model), ragged()[::4], Recording()
    before = [ref(weight.untyped_storage()) for weight in laid_out.parameters()]
    lay_out_linears(laid_out)
    kept = sum(storage().nbytes() for storage in before if storage() is not None)
    assert kept < 0.5 * sum(weight.nbytes for weight in model.parameters())
    engine = Engine(deepcopy(laid_out))
    assert bool(engine.network.fused) == (architecture == "llama")
    completions = run(engine, sequences, rule, EVERY_LAYER)
    close(plain(laid_out, PROMPTS[1])[0], plain(model, PROMPTS[1])[0])
    assert_plain(model, sequences, completions, rule)
    for name, layer in laid_out.named_modules():
        if isinstance(layer, LaidOut) and not name.endswith("joint"):
            close(layer.weight, model.get_submodule(name).weight.detach(), atol=1e-7)


def test_a_wide_matrix_is_multiplied_in_parts_and_bfloat16_in_its_own_precision():
    torch.manual_seed(0)
    weight, inputs = torch.randn(5000, 16).bfloat16(), torch.randn(3, 16).bfloat16()
    exact = inputs.float() @ weight.float().T
    close(lay_out(weight.float()).multiply(inputs.float()), exact)
    if can_lay_out(weight):
        close(lay_out(weight).multiply(inputs).float(), exact, rtol=2**-8)


def test_weights_are_halved_only_where_that_costs_less_than_float32s_own_rounding():
    torch.manual_seed(0)
    saved, inputs = (0.02 * torch.randn(300, 256)).bfloat16().float(), torch.randn(5, 256)
    tuned, huge = saved + 1e-7 * torch.randn_like(saved), saved.clone()
    huge[0, 0] = 2.0**17
    kinds = [saved, tuned, huge, saved * 2.0**-12]
    halved = [lay_out(weight).nbytes < weight.nbytes for weight in kinds]
    assert halved == [has_fbgemm(), False, False, False]
    for weight in kinds:
        exact = inputs.double() @ weight.double().T
        assert (lay_out(weight).multiply(inputs) - exact).norm() < 1e-6 * exact.norm()


def test_each_token_goes_through_the_model_once():
    model, prompt = built("llama"), tuple(range(30))
    engine = Engine(model)
    sequences = [Sequence(prompt, 2 + sample, seed=sample) for sample in range(4)]
    with feeding(model) as fed:
        completions = run(engine, sequences, capture=EVERY_LAYER)
    assert sum(fed) == 30 + (2 + 3 + 4 + 5)
    cuts = [Sequence((*prompt, *c.tokens[:2], 95, 96), 1, 0, source=c.cache) for c in completions]
    with feeding(model) as fed:
        engine.complete(cuts, Sampler())
    assert fed == [4 * 2]


@pytest.mark.parametrize("pool", [0, 1, 5, 40, 49, 50])
def test_pooling_ends_where_the_watcher_says_however_late(pool):
    model = built("llama")
    sequence = Sequence(PROMPTS[0], 60, seed=1, watcher=partial(Limit, 50, pool))
    (done,) = run(Engine(model), [sequence], capture=EVERY_LAYER)
    assert (len(done.tokens), done.stopped) == (50, True)
    assert_pooled(done.states, plain(model, [*PROMPTS[0], *done.tokens])[1], PROMPTS[0], pool)


def test_batching_and_order_do_not_change_rollouts():
    sequences = ragged()
    together = [done.tokens for done in run(Engine(built("llama")), sequences)]
    alone = [done.tokens for done in run(Engine(built("llama"), batch_tokens=1), sequences[::-1])]
    assert together == alone[::-1]
    assert len({tuple(tokens[:3]) for tokens in together}) > len(PROMPTS)


def limited_to(tokens, architecture):
    model = tiny.model(architecture)
    engine = Engine(model)

    def refuse(_, args):
        if args[0].numel() > tokens:
            raise torch.OutOfMemoryError

    model.get_input_embeddings().register_forward_pre_hook(refuse)
    return engine


@pytest.mark.parametrize("architecture", ["llama", "alibi"])
def test_running_out_of_memory_halves_the_batch_and_changes_nothing(architecture):
    sequences = [replace(s, watcher=partial(Limit, 3, 3)) for s in ragged()]
    expected = [done.tokens for done in run(Engine(built(architecture)), sequences)]
    assert [done.tokens for done in run(limited_to(14, architecture), sequences)] == expected
    with pytest.raises(AuditorError, match="Out of memory on a single sequence"):
        run(limited_to(0, architecture), sequences)


def test_the_last_row_of_a_batch_that_runs_out_of_memory_is_tried_alone():
    model, sequences = tiny.model(), [Sequence((1, 2), 2, 0), Sequence((3, 4), 9, 1)]
    engine = Engine(model)
    expected = [done.tokens for done in run(engine, sequences)]
    with feeding(model) as fed:

        def refuse(*_):
            if len(fed) == 5:
                raise torch.OutOfMemoryError

        model.model.norm.register_forward_hook(refuse)
        assert [done.tokens for done in run(engine, sequences)] == expected


def test_forced_choices_that_run_out_of_memory_leave_rollouts_their_batch():
    engine = limited_to(6, "llama")
    engine.complete([Sequence((n, n), 1) for n in range(8)], Sampler())
    with feeding(engine.network.model) as fed:
        engine.complete([Sequence((1, 2), 20, seed) for seed in range(6)], Sampler())
    assert fed == [2, *[6] * 19]


@torch.no_grad()
def test_fed_back_hidden_states_equal_plain_passes(model):
    completions = Engine(model).complete([Sequence(prompt, 3) for prompt in PROMPTS], FeedBack())
    for prompt, done in zip(PROMPTS, completions, strict=True):
        inputs = model.get_input_embeddings()(torch.tensor([prompt], device=model.device))
        for thought in done.thoughts:
            output = model(inputs_embeds=inputs, use_cache=False, output_hidden_states=True)
            close(thought.vector.values, output.hidden_states[-1][0, -1].cpu(), atol=1e-3)
            assert thought.tokens[0] == output.logits[0, -1].argmax()
            inputs = torch.cat([inputs, output.hidden_states[-1][:, -1:]], dim=1)


@pytest.mark.parametrize("adds", [True, False])
@pytest.mark.parametrize("architecture", ["llama", "hybrid-recurrent"])
def test_a_patch_equals_a_plain_hook_and_is_not_served_from_an_unpatched_cache(architecture, adds):
    model, rule, vector = tiny.model(architecture), Recording(), torch.linspace(-2, 2, 32)
    engine, spans = Engine(model), [range(1, 5), range(11, 16), range(1, 2), range(9, 9)]
    before = run(engine, [Sequence(prompt, 0) for prompt in PROMPTS])
    sequences = [
        Sequence(prompt, 4, n, source=done.cache, patches=(Patch(1, span, Vector(vector), adds),))
        for n, (prompt, done, span) in enumerate(zip(PROMPTS, before, spans, strict=True))
    ]
    assert_hooked(model, sequences, engine.complete(sequences, rule), rule)


def assert_hooked(model, sequences, completions, rule):
    for sequence, done in zip(sequences, completions, strict=True):

        def hook(_, args, patches=sequence.patches):
            states = args[0].clone()
            for patch in patches:
                span = patch.positions
                states[0, span] = states[0, span] * patch.adds + patch.vector.values
            return (states, *args[1:])

        with model.model.layers[1].register_forward_pre_hook(hook):
            assert_plain(model, [sequence], [done], rule)


def test_one_long_prompt_under_other_patches_or_another_order_of_them_is_another_row():
    model, rule, prompt = built("llama"), Recording(), (*range(70),) * 3
    put = Patch(1, range(185, 200), Vector(torch.linspace(-2, 2, 32)))
    add = Patch(1, range(190, 205), Vector(torch.linspace(3, -1, 32)), adds=True)
    kinds = [(), (put,), (put, add), (add, put), (add,), (add, add)]
    sequences = [Sequence(prompt, 2, n, patches=patches) for n, patches in enumerate(kinds)]
    assert_hooked(model, sequences, Engine(model).complete(sequences, rule), rule)


def test_a_cut_shares_the_part_of_a_chain_that_was_steered_alike():
    model, rule = built("llama"), Recording()
    engine, push = Engine(model), Patch(1, range(3, 13), Vector(torch.ones(32)), adds=True)
    (done,) = run(engine, [Sequence(PROMPTS[0], 10, patches=(push,))])
    prompt = (*PROMPTS[0], *done.tokens[:8], 1, 2)
    cut = [Sequence(prompt, 1, source=done.cache, patches=(push.until(9),))]
    with feeding(model) as fed:
        completions = engine.complete(cut, rule)
    assert fed == [4]
    assert_hooked(model, cut, completions, rule)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_cache_that_is_silently_ignored_is_noticed():
    model = tiny.model()
    forget = lambda _, args, kwargs: (args, kwargs | {"cache": None, "past_key_values": None})  # noqa: E731
    model.model.register_forward_pre_hook(forget, with_kwargs=True)
    engine, rule, sequence = Engine(model), Recording(), Sequence(PROMPTS[1], 4, 0)
    (done,) = engine.complete([sequence], rule)
    assert not engine.shortcuts.cache
    close(rule.of(sequence, 4), plain(model, [*PROMPTS[1], *done.tokens])[0][-5:-1])


def test_half_precision_keeps_the_fast_path_and_stores_float32():
    engine = Engine(tiny.model(initializer_range=0.05).to(torch.bfloat16))
    assert engine.shortcuts.packing
    assert run(engine, ragged(), capture=EVERY_LAYER)[0].states.sums.dtype == np.float32


def test_diverged_weights_are_refused():
    model = tiny.model()
    model.model.norm.weight.data[0] = torch.nan
    with pytest.raises(InputError, match="NaN"):
        Engine(model)


def test_only_allowed_tokens_are_sampled():
    sequences = [Sequence(PROMPTS[0], 1, seed, allowed=(3, 50)) for seed in range(200)]
    tokens = [done.tokens[0] for done in Engine(built("llama")).complete(sequences, Sampler())]
    expected = torch.tensor(plain(built("llama"), PROMPTS[0])[0][-1, [3, 50]]).softmax(0)[0]
    assert set(tokens) == {3, 50}
    assert tokens.count(3) / 200 == pytest.approx(expected.item(), abs=0.1)


@pytest.mark.parametrize(
    ("sampler", "expected"),
    [
        (Sampler(), [0.1, 0.5, 0.15, 0.25]),
        (Sampler(temperature=0.5), [0.01, 0.25, 0.0225, 0.0625]),
        (Sampler(top_p=0.7), [0, 0.5, 0, 0.25]),
    ],
)
def test_sampling_follows_the_distribution(sampler, expected):
    logits = torch.tensor([0.1, 0.5, 0.15, 0.25]).log().expand(5000, 4)
    draws = np.random.default_rng(0).random(5000).tolist()
    counts = np.bincount(sampler(logits, logits, draws).tokens, minlength=4)
    possible = np.array(expected) > 0
    assert not counts[~possible].any()
    assert (
        chisquare(counts[possible], np.array(expected)[possible] / sum(expected) * 5000).pvalue
        > 0.01
    )


@pytest.mark.parametrize(("top_p", "spread"), [(1, 3), (0.6, 3), (0.9, 0.5)])
def test_sampling_from_a_large_vocabulary_equals_a_plain_inverse_cdf(top_p, spread, monkeypatch):
    monkeypatch.setattr("auditor.engine.sampling._VALUES_ON_CPU", 70_000)
    chance = np.random.default_rng(0)
    logits = (spread * chance.normal(size=(200, 1000))).astype(np.float32)
    logits[:, :300] = logits[:, -5:] = -np.inf
    draws, expected = [0, 1 - 2**-53, *chance.random(198)], []
    for row, draw in zip(softmax(logits.astype(float), axis=1), draws, strict=True):
        ranked = np.argsort(-row)[:695]
        kept = np.sort(ranked[: np.searchsorted(row[ranked].cumsum(), top_p) + 1])
        expected.append(kept[np.searchsorted(row[kept].cumsum()[:-1], draw * row[kept].sum())])
    given = torch.from_numpy(logits)
    assert Sampler(top_p=top_p)(given, given, draws).tokens.tolist() == expected


def test_a_vision_tower_is_not_taken_for_the_decoder():
    text = tiny.ARCHITECTURES["qwen3"][1] | {"vocab_size": 97, "sliding_window": 5}
    vision = {
        "num_hidden_layers": 3,
        "hidden_size": 48,
        "num_attention_heads": 2,
        "image_size": 256,
    }
    config = AutoConfig.for_model("gemma3", text_config=text, vision_config=vision)
    test_logits_and_states_equal_plain_passes(AutoModelForCausalLM.from_config(config).eval())
