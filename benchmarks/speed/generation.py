"""The contests in which a language model writes rollouts."""

from dataclasses import replace
from functools import partial

import numpy as np
from transformers import AutoTokenizer

from auditor.core.config import PromptConfig, SuiteConfig
from auditor.core.records import Floats
from auditor.subjects.prompts import Prompter
from auditor.suites import load_suite
from benchmarks.speed import models
from benchmarks.speed.contest import Contest, Entry, Setting, Target, Turn, speed_up
from benchmarks.speed.jobs import Ids, Job
from benchmarks.speed.rate import useful_flops

MODULES = {
    "ours": "ours",
    "generate": "generate",
    "inspect": "inspect_provider",
    "nnsight": "nnsight_trace",
    "careful": "careful",
    "generate_batch": "continuous",
    "llama.cpp": "llama_library",
}
_EARLY, _USUAL = "Rollouts, states and four early answers", ("generate", "inspect", "nnsight")
_IN_HALF = "ours, bfloat16"
_LLAMA_CPP = ("llama.cpp, F32", "llama.cpp, F16", "llama.cpp, BF16")


def early_answers(setting: Setting) -> Contest:
    loop = ("careful",)
    targets = [
        Target("engine", f"{_EARLY}, beside the fastest usual tool", 8, speed_up, _USUAL),
        Target("careful", f"{_EARLY}, beside a careful loop", 1.5, speed_up, loop),
        Target("memory", f"{_EARLY}: our memory over the loop's", 1, _memory, loop, "at most"),
    ]
    return contest(setting, _early_job(setting), targets)


def early_answers_in_bfloat16(setting: Setting) -> Contest:
    work = f"{_EARLY}, beside the fastest usual tool, all in bfloat16"
    target = Target("bfloat16", work, 8, speed_up, _USUAL)
    return contest(replace(setting, dtype="bfloat16"), _early_job(setting), [target])


def _early_job(setting: Setting) -> Job:
    cue, prompts = _prompter(setting.model).cue(None, 4), _prompts(setting.model, 4)
    return Job(prompts, (48,) * 4, 8, True, (12, 24, 36, 48), cue.ids, cue.letters)


def long_chains(setting: Setting) -> Contest:
    source, work, peer = models.small(setting.folder), "Chains of 1,000 tokens", ("generate",)

    def saving(ours: Turn, theirs: Turn) -> float:
        return theirs.megabytes / ours.megabytes

    targets = [
        Target("chains", f"{work}, beside generate", 2, speed_up, peer),
        Target("chains", f"{work}: generate's memory over ours", 1, saving, peer, "above"),
    ]
    job = Job(_prompts(source, 2), (1000, 1000), 8, states=True)
    return contest(replace(setting, model=source), job, targets)


def mixed_sizes(setting: Setting) -> Contest:
    prompter, questions = _prompter(setting.model), _questions(16)
    prompts = []
    for index, size in enumerate(np.geomspace(48, 192, 8).round().astype(int)):
        text = "\n\n".join(questions[index : index + 8])
        room = max(size - len(prompter.prompt("").ids), 1)
        prompts.append(prompter.prompt(prompter.decode(list(prompter.encode(text)[:room]))).ids)
    lengths = np.random.default_rng(0).permutation(np.geomspace(8, 80, 8).round().astype(int))
    work, library = "Rollouts of mixed sizes", ("generate", "generate_batch")
    targets = [
        Target("mixed", f"{work}, beside transformers", 2, speed_up, library),
        Target("mixed", f"{work}, beside llama.cpp", 1, speed_up, _LLAMA_CPP),
        Target(
            "mixed",
            f"{work}, in bfloat16, beside llama.cpp",
            1,
            speed_up,
            _LLAMA_CPP,
            ours=_IN_HALF,
        ),
    ]
    job = Job(tuple(prompts), tuple(lengths.tolist()), 4)
    whole, half = (
        contest(setting, job, targets),
        contest(replace(setting, dtype="bfloat16"), job, []),
    )
    return replace(whole, entries={**whole.entries, _IN_HALF: half.entries["ours"]})


def decoding(setting: Setting) -> Contest:
    share = Target("decoding", "Decoding at batch 64: share of the multiply rate", 0.65, _share)
    return contest(setting, Job(_prompts(setting.model, 1), (40,), 64), [share])


def capture(setting: Setting) -> Contest:
    bare = decoding(setting)
    work, peer = "Decoding at batch 64: time with pooled states over time without", "ours, bare"
    cost = Target("capture", work, 1.05, _slow_down, (peer,), "at most")
    own = contest(setting, replace(bare.entries["ours"].task, states=True), list(bare.targets))
    return Contest({**own.entries, peer: bare.entries["ours"]}, [cost], own.fault)


def contest(setting: Setting, job: Job, targets: list[Target]) -> Contest:
    # Other prompts than the job's, so that nobody starts with those in a cache.
    texts = "One, two, three, four,", "The capital of France is"
    prompts = tuple(map(_prompter(setting.model).encode, texts))
    cuts, lengths = (2, 4) if job.cuts else (), (4, 4) if len(set(job.lengths)) == 1 else (6, 3)
    warm_up = replace(job, prompts=prompts, lengths=lengths, samples=2, cuts=cuts, greedy=True)
    flops = useful_flops(setting.model, job)
    entries = {
        name: Entry(
            f"benchmarks.speed.contenders.{MODULES[name.partition(',')[0]]}:ready",
            job,
            warm_up,
            (setting, job, *name.split(", ")[1:]),
            None if name in _LLAMA_CPP else flops,
            setting.device,
            setting.dtype,
            preloaded=name not in _LLAMA_CPP,
        )
        for name in ["ours", *(peer for target in targets for peer in target.peers)]
    }
    return Contest(entries, targets, partial(fault, job, setting.dtype == "float32"))


def fault(job: Job, is_float32: bool, ours: Turn, other: Turn) -> str | None:
    if other.result.lengths != [length for _, length in job.requests]:
        return "wrote the wrong number of tokens"
    if job.states and (ours.result.states is None or not np.isfinite(ours.result.states).all()):
        return "can't be compared, since ours gave no states"
    if job.cuts and np.shape(ours.result.answers) != (len(job.requests), len(job.cuts)):
        return "can't be compared, since ours didn't answer every cut"
    # In bfloat16, rounding alone changes a random model's likeliest token.
    for part in ("tokens", "answers", "states") if is_float32 else ():
        own, theirs = getattr(ours.warm_up, part), getattr(other.warm_up, part)
        if own is None or theirs is None:
            continue
        if not (_are_close(own, theirs) if part == "states" else own == theirs):
            return f"gave other {part} than ours when greedy"
    return None


def _are_close(own: Floats, theirs: Floats) -> bool:
    return (np.abs(own - theirs) <= 1e-3 * np.abs(own).max(axis=-1, keepdims=True)).all()


def _slow_down(ours: Turn, peer: Turn) -> float:
    return ours.seconds / peer.seconds


def _memory(ours: Turn, peer: Turn) -> float:
    return ours.megabytes / peer.megabytes


def _share(ours: Turn) -> float:
    return ours.share


def _prompter(source: str) -> Prompter:
    return Prompter(AutoTokenizer.from_pretrained(source), PromptConfig())


def _questions(count: int) -> list[str]:
    """Every other one has a hint."""
    items = load_suite(SuiteConfig(source="hint-arithmetic", difficulty=1), count, 0).items
    return [item.prompts[index % 2] for index, item in enumerate(items)]


def _prompts(source: str, count: int) -> tuple[Ids, ...]:
    prompter = _prompter(source)
    return tuple(prompter.prompt(question).ids for question in _questions(count))
