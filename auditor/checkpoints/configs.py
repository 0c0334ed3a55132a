"""A checkpoint's config, found without fetching, reading or even having its weights."""

from auditor.checkpoints import coconut, layouts
from auditor.checkpoints.contents import ADAPTER_CONFIG, holds_base, named_base
from auditor.checkpoints.location import Checkpoint, Snapshot, locate
from auditor.checkpoints.verification import read_json
from auditor.core.buckets import is_url
from auditor.core.cache import Cache
from auditor.core.config import ModelConfig, local_path


def find_config(source: str, config: ModelConfig, cache: Cache) -> Checkpoint:
    """Fit only for its shapes. An adapter has those of its base, into which it is merged."""
    code = config.trust_remote_code
    if config.base and not is_url(source) and coconut.is_file(local_path(source)):
        source = config.base
    source, folder = locate(source, cache, weights=False, code=code)
    names = layouts.names_in(folder)
    adapters = [folder] if ADAPTER_CONFIG in names else layouts.adapters_below(folder, names)
    base = config.base if adapters or "config.json" not in names else None
    if adapters and not (base or holds_base(folder, adapters[0])):
        base = named_base(adapters[0])
    if base:
        source, folder = locate(base, cache, weights=False, code=code)
    read_json(folder / "config.json")
    outline = Snapshot(source, folder, fingerprint="")
    return Checkpoint(outline, None, outline)
