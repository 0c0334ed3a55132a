"""A figure as SVG, or as data for the runtime that draws it in a browser."""

import json
import re
from functools import cache

from auditor.reports.figures.style import Figure

_UNSAFE = {character: f"\\u{ord(character):04x}" for character in "<>&'"}


def svg(figure: Figure, width: int | None = None) -> str:
    """By default, at its own width."""
    import vl_convert

    sized = figure.spec | {"width": width} if width else figure.spec
    return vl_convert.vegalite_to_svg(sized, allowed_base_urls=[])


def pdf(drawn: str) -> bytes:
    """From its SVG."""
    import vl_convert

    return vl_convert.svg_to_pdf(drawn)


def embed(figure: Figure) -> str:
    """JSON that can stand as it is in a `<script type="application/json">`."""
    text = json.dumps(figure.spec, allow_nan=False, separators=(",", ":"))
    for character, escaped in _UNSAFE.items():  # Far faster than `translate`.
        text = text.replace(character, escaped)
    return text


@cache
def script() -> str:
    """Defines `vegaEmbed`, and can stand in a `<script>`. It loads nothing.

    Call `vegaEmbed(element, spec, {actions: false, ast: true, width})`. With `ast` it needs no
    `unsafe-eval`, and `width` fits the whole figure, labels included, to that many pixels.
    """
    import vl_convert

    bundle = vl_convert.javascript_bundle()  # type: ignore[call-arg]  # The stub lacks a default.
    return re.sub(r"<(?=/?script|!--)", r"\\x3c", bundle, flags=re.I)
