"""Which backend a config asks for, and which one made a stored audit."""

from auditor import plugins
from auditor.backends.backend import Backend, name_of
from auditor.backends.imported import ImportedBackend
from auditor.backends.latent import CoconutBackend, LatentBackend
from auditor.backends.local import LocalBackend
from auditor.backends.model import ModelBackend
from auditor.backends.pair import PairBackend
from auditor.backends.served import ServedBackend
from auditor.config import AuditConfig
from auditor.core.recipe import Recipe
from auditor.errors import InputError

BACKENDS: dict[str, type[Backend]] = {
    "written": LocalBackend,
    "coconut": CoconutBackend,
    "memory": CoconutBackend,
    "soft": LatentBackend,
    "recurrent": LatentBackend,
    "served": ServedBackend,
    "imported": ImportedBackend,
    "pair": PairBackend,
}


def backend_for(config: AuditConfig) -> type[Backend]:
    name, own = name_of(config), config.model.backend
    if own is None:
        return BACKENDS[name]
    if name in BACKENDS:
        raise InputError(f'model.backend: "{name}" is a built-in backend\'s name. Use another.')
    found = plugins.find(own, "backend", ["or file.py:Class"])
    if not (isinstance(found, type) and issubclass(found, ModelBackend)):
        raise InputError(f'The backend "{own}" should be a subclass of auditor.ModelBackend.')
    return found


def backend_of(recipe: Recipe) -> type[Backend]:
    """A user's is taken as a plain `ModelBackend`, so that reading results runs no user's code."""
    return BACKENDS.get(recipe.subject, ModelBackend)
