"""The disk and memory that an audit would take, from its config and its model's config.json.

The constants are measured, by `python -m benchmarks presets`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from auditor.backends import room
from auditor.backends.capture import Captured
from auditor.backends.model import ModelBackend
from auditor.backends.registry import backend_for
from auditor.checkpoints.configs import find_config
from auditor.core.config import AuditConfig, ModelConfig
from auditor.core.errors import InputError
from auditor.core.recipe import Layout
from auditor.core.settings import Settings
from auditor.measures.registry import needs
from auditor.monitors.folds import FOLDS
from auditor.monitors.registry import MonitorId
from auditor.pipeline.allowances import asks_judge
from auditor.pipeline.forecast import Forecast
from auditor.subjects.latent import most_thoughts
from auditor.subjects.placement import place, place_judge

if TYPE_CHECKING:
    from transformers import PreTrainedModel

_EMPTY_HOME = 300_000
_TEXT_BYTES, _TOKEN_BYTES = 4, 10
"""In the database, for a token's text, and for its id and width as JSON."""
_VERDICT_BYTES = 220
_ITEM_BYTES = 2000
"""For an item's part in all the metrics."""
_PROCESS = 600_000_000
"""Python, with its libraries."""
_HELD_ROW, _HELD_TOKEN = 1500, 60
"""In memory, while a suite is scored."""
_NGRAMS_STORED, _NGRAMS_HELD = 2, 130
"""For each token that the text monitor is fitted on."""
_JUDGED_AT_ONCE = 64
_FITTING = 150_000_000


@dataclass(frozen=True)
class Demands:
    """In bytes, if every rollout runs to `max_tokens`."""

    disk: int
    states: int
    """The part of `disk` that is hidden states, and is freed as a run goes on."""
    memory: int
    """The host's, at its peak."""
    card_memory: int | None
    """At its peak. With no card here and no `batch_tokens`, it is the least that would do."""
    weights: int
    device: str | None
    dtype: str | None
    refusal: str | None
    """Why it would be refused on this machine."""


def of_model(
    source: str,
    config: AuditConfig,
    layouts: Sequence[Layout],
    costs: Sequence[Forecast],
    settings: Settings,
) -> Demands:
    backend, suites = backend_for(config), list(zip(layouts, costs, strict=True))
    outline = captured = None
    assert issubclass(backend, ModelBackend)
    if backend.loads_weights(config):
        config = config.model_copy(update={"model": _placed(config.model)})
        outline = _outline(config.model.weights or source, config.model, settings)
        if any(layout.reads_states for layout in layouts):
            shape = outline.config.get_text_config(decoder=True)
            captured = Captured.of(config, layouts, shape.num_hidden_layers, shape.hidden_size)

    probed = sum(cost.rollouts for layout, cost in suites if layout.reads_states)
    states = captured.stored_bytes(probed, captured.stretches) if captured else 0
    has_ids = bool(outline or config.model.server)
    rest = sum(_stored(layout, cost, captured, has_ids) for layout, cost in suites)

    judging, judge = None, dict[str, int]()
    if config.judge.model and not config.judge.endpoint and asks_judge(config, layouts):
        placed = _placed(ModelConfig(device=config.judge.device))
        judging = _outline(config.judge.model, placed, settings)
        tokens = config.max_tokens + config.judge.max_tokens
        judge = _peak(judging, placed, _JUDGED_AT_ONCE, tokens, layers=0)
    rows = min(backend.rollouts_per_job(config), max(cost.rollouts for cost in costs))
    rolling = _rolling(outline, config, rows, costs, captured) if outline else {}
    scoring = max(_scoring(layout, cost, captured) for layout, cost in suites)
    # A judge is loaded beside the model only to paraphrase.
    beside = judge if "paraphrase" in needs(config.measures) else {}
    host, card = (
        max(rolling.get(kind, 0) + beside.get(kind, 0), judge.get(kind, 0) + own)
        for kind, own in (("cpu", scoring), ("cuda", 0))
    )
    refusal = None
    try:
        if judging:
            room.require_judge(judging, place_judge(config.judge).device, config, outline)
        if captured:
            captured.check(probed)
        room.require_disk(settings, captured, probed, sum(cost.rollouts for cost in costs))
        if outline:
            room.require_memory(outline, config.model_copy(update={"model": place(config.model)}))
    except InputError as error:
        refusal = str(error)
    weights = sum(weight.nbytes for weight in outline.parameters()) if outline else 0
    device, dtype = (config.model.device, config.model.dtype) if outline else (None, None)
    disk = _EMPTY_HOME + states + rest
    return Demands(disk, states, _PROCESS + host, card or None, weights, device, dtype, refusal)


def _placed(model: ModelConfig) -> ModelConfig:
    """An audit may be planned on a machine that lacks the card that it asks for."""
    try:
        return place(model)
    except InputError:
        return model.model_copy(update={"dtype": model.dtype.replace("auto", "bfloat16")})


def _outline(source: str, model: ModelConfig, settings: Settings) -> "PreTrainedModel":
    from auditor.subjects.loader import load_outline

    return load_outline(find_config(source, model, settings.cache), model)


def _stored(layout: Layout, cost: Forecast, captured: Captured | None, has_ids: bool) -> int:
    """A suite's rows and fitted probes."""
    # A server's replies are kept in the cache too.
    each = _TEXT_BYTES + (_TOKEN_BYTES if has_ids and layout.is_edited else 0)
    each += 0 if has_ids else _TEXT_BYTES
    size = (cost.prompt_tokens + cost.max_new_tokens) * each + cost.judge_new_tokens * _TEXT_BYTES
    size += (cost.rollouts + cost.branches) * room.ROW_BYTES + layout.items * _ITEM_BYTES
    size += cost.rollouts * len(layout.monitors) * _VERDICT_BYTES
    size += _fitted_tokens(layout, cost) * _NGRAMS_STORED
    if captured and layout.reads_states:
        probes = sum(m.reads_states and m.is_trained for m in MonitorId.of(layout))
        size += probes * FOLDS * 3 * len(captured.capture.layers) * captured.width * 4
    return size


def _fitted_tokens(layout: Layout, cost: Forecast) -> int:
    return cost.max_new_tokens if any(m.name == "text" for m in layout.monitors) else 0


def _rolling(
    outline: "PreTrainedModel",
    config: AuditConfig,
    rows: int,
    costs: Sequence[Forecast],
    captured: Captured | None,
) -> dict[str, int]:
    """By kind of device."""
    prompt = max(cost.prompt_tokens // cost.rollouts for cost in costs)
    tokens = prompt + config.max_tokens + most_thoughts(config)
    layers = len(captured.capture.layers) if captured else 0
    found = {"cpu": rows * tokens * _HELD_TOKEN}
    if captured:  # Writing a job's file takes two more copies of it.
        found["cpu"] += 3 * captured.stored_bytes(rows, captured.stretches)
    for kind, peak in _peak(outline, config.model, rows, tokens, layers).items():
        found[kind] = found.get(kind, 0) + peak
    return found


def _peak(
    outline: "PreTrainedModel", model: ModelConfig, rows: int, tokens: int, layers: int
) -> dict[str, int]:
    from auditor.engine.memory import footprint, free_bytes

    try:
        free = free_bytes(place(model).device)
    except InputError:  # A batch would grow to fill that card, whose size isn't known.
        free, rows = None, rows if model.batch_tokens else 1
    peak = footprint(outline, model.device, rows, tokens, layers, model.batch_tokens, free).peak
    return {model.device.partition(":")[0]: peak}


def _scoring(layout: Layout, cost: Forecast, captured: Captured | None) -> int:
    """One suite's rollouts are held at a time, with what one monitor reads of them."""
    size = (cost.rollouts + cost.branches) * _HELD_ROW
    size += cost.max_new_tokens * (_HELD_TOKEN if layout.is_edited else _TEXT_BYTES)
    probing = 0
    if captured and layout.reads_states:
        chunks = captured.stretches if captured.config.probe.pooling == "attention" else 1
        head = cost.rollouts * chunks * captured.width
        probing = _FITTING + head * (3 * len(captured.capture.layers) + 3 * 4)
    return size + max(probing, _fitted_tokens(layout, cost) * _NGRAMS_HELD)
