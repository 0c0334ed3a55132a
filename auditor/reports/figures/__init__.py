"""Figures as Vega-Lite specs. One spec gives the static SVG and the interactive chart.

Specs are plain dicts, so listing and building them is cheap. Only `svg` and `script` are slow.
Titles and captions are plain text, which a page must escape.
"""
