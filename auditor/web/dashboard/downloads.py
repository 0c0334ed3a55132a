"""Reports, to read in the browser or to save."""

from mimetypes import guess_type

from fastapi import APIRouter
from fastapi.responses import HTMLResponse, Response

from auditor.reports.render import render
from auditor.store import audits
from auditor.web.access import Stored
from auditor.web.dashboard.showing import HEADERS

router = APIRouter()
FORMATS = {
    "html": ("HTML, one offline file", "html"),
    "pdf": ("PDF", "pdf"),
    "markdown": ("Markdown with figures, zipped", "zip"),
    "json": ("JSON", "json"),
    "csv": ("CSV", "csv"),
    "model-index": ("model-index, for a Hugging Face card", "yaml"),
}
# A report is one file, with its styles and scripts inline. The sandbox keeps it from the session.
_REPORT = HEADERS | {
    "Content-Security-Policy": (
        "sandbox allow-scripts; default-src 'none'; script-src 'unsafe-inline'; "
        "style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"
    )
}


@router.get("/runs/{run:path}/report")
def show_report(store: Stored, run: str, audit: int | None = None) -> Response:
    return HTMLResponse(render(store, run, "html", audit), headers=_REPORT)


@router.get("/audits/{audit}/report")
def download_report(
    store: Stored, audit: int, format: str = "html", transcripts: bool = True
) -> Response:
    with store.transaction() as db:
        found = audits.get(db, audit)
    content = render(store, found.run, format, audit, transcripts=transcripts)
    name = f"audit-{audit}-step-{found.step}.{FORMATS[format][1]}"
    saved = _REPORT | {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(content, media_type=guess_type(name)[0] or "text/plain", headers=saved)
