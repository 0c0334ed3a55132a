"""A page carries its figures' specs for the browser to draw. Without scripts, it links images."""

from collections.abc import Mapping, Sequence

from fastapi import APIRouter, Request
from fastapi.responses import Response

from auditor.core.errors import NotFound
from auditor.reports.figures import output
from auditor.reports.figures.style import Figure
from auditor.web.dashboard.pages import HEADERS, show

router = APIRouter()


@router.get("/vega.js")
def runtime() -> Response:
    kept = HEADERS | {"Cache-Control": "private, max-age=86400"}
    return Response(output.script(), media_type="text/javascript", headers=kept)


def show_with_figures(
    request: Request, template: str, groups: Mapping[str, Sequence[Figure]], /, **values: object
) -> Response:
    """The page or, if the query names one of its figures, that figure as SVG."""
    named = {
        group: {f"{place}-{figure.key}": figure for figure in drawn}
        for place, (group, drawn) in enumerate(groups.items())
    }
    if (wanted := request.query_params.get("figure")) is None:
        return show(request, template, figures=named, **values)
    if not (found := [drawn[wanted] for drawn in named.values() if wanted in drawn]):
        raise NotFound("This page has no such figure.")
    inert = HEADERS | {"Content-Security-Policy": "default-src 'none'; sandbox"}
    return Response(output.svg(found[0]), media_type="image/svg+xml", headers=inert)
