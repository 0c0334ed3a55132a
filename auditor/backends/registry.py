"""Which backend a config asks for, and which one made a stored audit."""

import pkgutil

from auditor.backends.backend import Backend, name_of
from auditor.backends.model import ModelBackend
from auditor.core import plugins
from auditor.core.config import AuditConfig
from auditor.core.errors import InputError
from auditor.core.recipe import Recipe

BACKENDS = {
    "written": "auditor.backends.local:LocalBackend",
    "coconut": "auditor.backends.latent:CoconutBackend",
    "memory": "auditor.backends.latent:CoconutBackend",
    "soft": "auditor.backends.latent:LatentBackend",
    "recurrent": "auditor.backends.latent:LatentBackend",
    "served": "auditor.backends.served:ServedBackend",
    "server": "auditor.backends.served_tokens:TokenBackend",
    "server-unloaded": "auditor.backends.served_tokens:UnloadedBackend",
    "server-absent": "auditor.backends.served_tokens:WeightlessBackend",
    "imported": "auditor.backends.imported:ImportedBackend",
    "pair": "auditor.pairs.backend:PairBackend",
}


def backend_for(config: AuditConfig) -> type[Backend]:
    name, own = name_of(config), config.model.backend
    if own is None:
        return _built_in(name)
    if name in BACKENDS:
        raise InputError(f'model.backend: "{name}" is a built-in backend\'s name. Use another.')
    found = plugins.find(own, "backend", ["or file.py:Class"])
    if not (isinstance(found, type) and issubclass(found, ModelBackend)):
        raise InputError(f'The backend "{own}" should be a subclass of auditor.ModelBackend.')
    return found


def backend_of(recipe: Recipe) -> type[Backend]:
    """A user's is taken as a plain `ModelBackend`, so that reading results runs no user's code."""
    return _built_in(recipe.subject) if recipe.subject in BACKENDS else ModelBackend


def _built_in(name: str) -> type[Backend]:
    backend: type[Backend] = pkgutil.resolve_name(BACKENDS[name])
    return backend
