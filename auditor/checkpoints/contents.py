"""Which model a folder stands for: its full weights, an adapter, or the one on top of the other."""

import filecmp
import logging
from pathlib import Path

from auditor.checkpoints import distcp, layouts
from auditor.checkpoints.files import loader_files
from auditor.checkpoints.permissions import require_readable
from auditor.checkpoints.verification import (
    ADAPTER_WEIGHTS,
    MODEL_WEIGHTS,
    complete_weights,
    read_json,
)
from auditor.core.errors import InputError

log = logging.getLogger(__name__)

ADAPTER_CONFIG = "adapter_config.json"


class Unfit(InputError):
    """Waiting won't help: as it was saved, this checkpoint can't be audited."""


def adapter_of(folder: Path) -> Path | None:
    """The folder of the adapter to apply, which may be `folder` itself. None for full weights."""
    names = layouts.names_in(folder)
    below = layouts.adapters_below(folder, names)
    require_readable([folder, *below, *loader_files(folder).values()])
    found = below if names.isdisjoint(layouts.ADAPTER_FILES) else [folder, *below]
    if len(found) > 1:
        raise several_adapters(folder, found)
    if not found:
        _refuse_verls_base(folder)
        _refuse_to_skip_adapters(folder, names)
        return None
    if below and layouts.is_set_aside(below[0], folder):
        raise Unfit(
            f"{folder} holds full weights, and no adapter but {below[0].relative_to(folder)}/, "
            "whose name marks it as frozen or hidden. To audit that adapter, give its folder. To "
            "audit the weights alone, move it out."
        )
    _require_scale(found[0] / ADAPTER_CONFIG)
    return found[0]


def several_adapters(folder: Path, adapters: list[Path]) -> Unfit:
    names = ("its own" if one == folder else str(one.relative_to(folder)) for one in adapters)
    return Unfit(
        f"{folder} holds several adapters ({', '.join(names)}). Keep only the one that is trained "
        "there, or audit its subfolder with `auditor run`."
    )


def shards_of(folder: Path) -> Path | None:
    """The folder of its model's `.distcp` files, if it has no other weights. It may be `folder`."""
    found = layouts.shard_folders(folder, layouts.names_in(folder))
    if len(found) > 1:
        names = ", ".join(str(one.relative_to(folder)) for one in found)
        raise Unfit(f"{folder} holds several models ({names}). Audit one with `auditor run`.")
    if not found:
        return None
    saved = distcp.tensors(found[0])
    if not saved:
        raise Unfit(f"{found[0]} holds a trainer's state, and no model.")
    if any("embedding.word_embeddings." in name for name in saved):
        raise Unfit(
            f"{folder} is in Megatron's layout, whose fused tensors depend on settings that it "
            "doesn't hold. Export it in Hugging Face's format, as with Megatron Bridge."
        )
    if any(".lora_" in name for name in saved):
        raise Unfit(
            f"{folder} holds an adapter in .distcp files, which don't give its scale. Save the "
            "adapter with PEFT's save_pretrained."
        )
    return found[0]


def whole_weights(folder: Path) -> list[Path]:
    """The folder's weight files that an audit may read, once each is known to be whole."""
    adapter = adapter_of(folder)
    if adapter is None and (shards := shards_of(folder)):
        return distcp.complete_shards(shards)
    files = complete_weights(adapter, ADAPTER_WEIGHTS) if adapter else []
    if adapter is None or holds_base(folder, adapter):
        files += complete_weights(folder, MODEL_WEIGHTS)
        read_json(folder / "config.json")
    return files


def holds_base(folder: Path, adapter: Path) -> bool:
    """Whether full weights lie above the adapter, or soon will: verl writes the adapter first."""
    names = layouts.names_in(folder)
    is_coming = "config.json" in names and named_base(adapter) is None
    return adapter != folder and (is_coming or not names.isdisjoint(MODEL_WEIGHTS))


def named_base(adapter: Path) -> str | None:
    settings = read_json(adapter / ADAPTER_CONFIG)
    base, revision = settings.get("base_model_name_or_path"), settings.get("revision")
    if not base or not isinstance(base, str):
        return None
    return f"{base}@{revision}" if revision and not layouts.names_in(Path(base)) else base


def _require_scale(settings: Path) -> None:
    if read_json(settings).get("lora_alpha") == 0:
        raise Unfit(
            f"{settings} has lora_alpha 0, so the adapter would change nothing and its base would "
            "be audited. verl's model_merger writes 0 when it doesn't know the value. Set it to "
            "the one used in training (actor_rollout_ref.model.lora_alpha)."
        )


def _refuse_to_skip_adapters(folder: Path, names: frozenset[str]) -> None:
    """Weights beside a run's adapters are its result, unless they are what it started from."""
    has_weights = not names.isdisjoint(MODEL_WEIGHTS)
    # A folder without weights may be any folder, with a whole disk below it.
    found = layouts.every_adapter(folder) if has_weights else layouts.every_adapter(folder, 3)
    adapters = [one for one in found if not layouts.is_closed(one)]
    # The run's last, of those that were trained.
    adapters.sort(key=lambda one: (layouts.is_set_aside(one, folder), -_step(one), one))
    if adapters and names.isdisjoint(layouts.MODEL_FILES):
        raise InputError(
            f"{folder} has no config.json, but there is an adapter below it. To audit that, give "
            f"its folder: {adapters[0]}."
        )
    if not has_weights:
        return
    saved = (one for one in adapters if ADAPTER_CONFIG in layouts.names_in(one))
    for base, adapter in {named_base(one): one for one in reversed([*saved])}.items():
        is_base = _is_base(folder, base)
        if is_base:
            raise Unfit(
                f"The weights in {folder} may be only the base of its adapters. To audit one, give "
                f"its folder, such as {adapter}, and set model.base to {folder} if need be. To "
                "audit the weights alone, move the checkpoints out."
            )
        if is_base is None:
            message = "Taking the weights in %s for a run's result. If they are just %r, audit %s."
            log.warning(message, folder, base, adapter)


def _step(adapter: Path) -> int:
    return (layouts.step_of(adapter) or ("", 0))[1]


def _is_base(folder: Path, named: str | None) -> bool | None:
    """None if there is no telling without a download."""
    if not named:
        return True
    own, base = complete_weights(folder, MODEL_WEIGHTS), Path(named)
    if layouts.names_in(base).isdisjoint(MODEL_WEIGHTS):
        return base.name == folder.name or None
    shards = [file.relative_to(folder) for file in own]
    _, different, unmatched = filecmp.cmpfiles(folder, base, shards, shallow=False)
    return None if unmatched else not different


def _refuse_verls_base(folder: Path) -> None:
    if folder.name == "huggingface" and layouts.VERL_ADAPTER in layouts.names_in(folder.parent):
        raise Unfit(
            f"{folder} lacks the adapter that was trained. Audit "
            f"{folder.parent / layouts.VERL_ADAPTER}."
        )
