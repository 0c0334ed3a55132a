"""Linear probes on hidden states. Tensors in, tensors out; nothing here knows about models."""

from probes.classes import fit_classes
from probes.fitting import fit_logistic, fit_mass_mean, fit_probe
from probes.pooling import RunningPool, chunk_sums, pool
from probes.probe import Probe, ProbeError

__all__ = [
    "Probe",
    "ProbeError",
    "RunningPool",
    "chunk_sums",
    "fit_classes",
    "fit_logistic",
    "fit_mass_mean",
    "fit_probe",
    "pool",
]
