"""Figures as Vega-Lite specs. One spec gives the static SVG and the interactive chart.

Specs are plain dicts, so listing and building them is cheap. Only `svg` and `script` are slow.
Titles and captions are plain text, which a page must escape.
"""

from auditor.reports.figures.audit import of_audit
from auditor.reports.figures.differences import of_comparison
from auditor.reports.figures.output import embed, script, svg
from auditor.reports.figures.style import Figure
from auditor.reports.figures.thoughts import of_thoughts
from auditor.reports.figures.training import over_training

__all__ = [
    "Figure",
    "embed",
    "of_audit",
    "of_comparison",
    "of_thoughts",
    "over_training",
    "script",
    "svg",
]
