"""Logistic regression on sparse features, with balanced classes.

The objective and the stopping rule are those of scikit-learn's `LogisticRegression`. An audit
makes hundreds of small fits, and there its checks take longer than the arithmetic.
"""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_matrix
from scipy.special import expit

from auditor.core.records import Bools, Floats

_STOPPING = {"maxiter": 1000, "maxls": 50, "gtol": 1e-4, "ftol": 64 * np.finfo(float).eps}


def logistic_path(features: csr_matrix, target: Bools, penalties: Sequence[float]) -> Floats:
    """[penalties, width + 1], with the bias last. Each fit starts from the one before."""
    share = np.where(target, 0.5 / target.sum(), 0.5 / (~target).sum())
    sign, transposed = np.where(target, -1.0, 1.0), features.T

    def loss(both: Floats, penalty: float) -> tuple[float, Floats]:
        weight = both[:-1]
        wrongness = sign * (features @ weight + both[-1])
        errors = share * sign * expit(wrongness)
        value = share @ np.logaddexp(0, wrongness) + penalty / 2 * (weight @ weight)
        return value, np.append(transposed @ errors + penalty * weight, errors.sum())

    path = [np.zeros(features.shape[1] + 1)]
    for penalty in penalties:
        path.append(minimize(loss, path[-1], (penalty,), "L-BFGS-B", True, options=_STOPPING).x)
    return np.array(path[1:])
