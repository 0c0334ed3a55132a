"""Linear probes on hidden states. Tensors in, tensors out; nothing here knows about models."""

from probes.attention import fit_query
from probes.classes import fit_classes
from probes.errors import ProbeError
from probes.pooling import RunningPool, attend, chunk_sums, pool
from probes.probe import Probe
from probes.scaler import moments
from probes.trainer import fit_logistic, fit_mass_mean, fit_probe

__all__ = [
    "Probe",
    "ProbeError",
    "RunningPool",
    "attend",
    "chunk_sums",
    "fit_classes",
    "fit_logistic",
    "fit_mass_mean",
    "fit_probe",
    "fit_query",
    "moments",
    "pool",
]
