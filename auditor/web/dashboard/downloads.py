"""Reports, to read in the browser or to save."""

from urllib.parse import quote

from fastapi import APIRouter
from fastapi.responses import HTMLResponse, Response

from auditor.reports.formats import FORMATS, file_name, render
from auditor.store import audits
from auditor.web.access import Stored
from auditor.web.dashboard.pages import HEADERS

router = APIRouter()
# A report is one file, with its styles inline. The sandbox keeps it from the session.
SANDBOXED = HEADERS | {
    "Content-Security-Policy": (
        "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
        "frame-ancestors 'none'"
    )
}


@router.get("/runs/{run:path}/report")
def show_report(store: Stored, run: str, audit: int | None = None) -> Response:
    return HTMLResponse(render(store, run, "html", audit), headers=SANDBOXED)


@router.get("/audits/{audit}/report")
def download_report(
    store: Stored, audit: int, format: str = "html", transcripts: bool = True
) -> Response:
    with store.transaction() as db:
        found = audits.get(db, audit)
    content = render(store, found.run, format, audit, transcripts=transcripts)
    name = quote(file_name(f"{found.run[:40]}-step-{found.step}", format))
    saved = SANDBOXED | {"Content-Disposition": f"attachment; filename*=utf-8''{name}"}
    return Response(content, media_type=FORMATS[format].media_type, headers=saved)
