"""Estimators on arrays, with NumPy and SciPy only. The independent unit is the item."""
