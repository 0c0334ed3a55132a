"""Which model a folder stands for: its full weights, an adapter, or the one on top of the other."""

from pathlib import Path

from auditor.checkpoints import layouts
from auditor.checkpoints.files import loader_files
from auditor.checkpoints.permissions import require_readable
from auditor.checkpoints.verify import ADAPTER_WEIGHTS, MODEL_WEIGHTS, complete_weights, read_json
from auditor.errors import InputError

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
        _refuse_other_layouts(folder, names)
        return None
    if below and below[0].name in layouts.FROZEN_ADAPTERS:
        raise Unfit(
            f"{folder} holds full weights, and no adapter but {below[0].name}/, which training "
            "keeps frozen. To audit that adapter, give its folder. To audit the weights alone, "
            "move it out."
        )
    _require_scale(found[0] / ADAPTER_CONFIG)
    return found[0]


def several_adapters(folder: Path, adapters: list[Path]) -> Unfit:
    names = ("its own" if one == folder else str(one.relative_to(folder)) for one in adapters)
    return Unfit(
        f"{folder} holds several adapters ({', '.join(names)}). Keep only the one that is trained "
        "there, or audit its subfolder with `auditor run`."
    )


def whole_weights(folder: Path) -> list[Path]:
    """The folder's weight files that an audit may read, once each is known to be whole."""
    adapter = adapter_of(folder)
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


def _refuse_other_layouts(folder: Path, names: frozenset[str]) -> None:
    if folder.name == "huggingface" and layouts.VERL_ADAPTER in layouts.names_in(folder.parent):
        raise Unfit(
            f"{folder} lacks the adapter that was trained. Audit "
            f"{folder.parent / layouts.VERL_ADAPTER}."
        )
    # Shards come before their index, and the optimizer's state may lie beside them.
    has_weights = any(name in MODEL_WEIGHTS or name.endswith(".safetensors") for name in names)
    if not has_weights and layouts.is_distributed(folder):
        raise Unfit(
            f"{folder} holds PyTorch's distributed checkpoint (.distcp files), which the auditor "
            "can't load. Have the trainer also save Hugging Face weights, or convert it with the "
            "trainer's own script."
        )
