"""Assembles the app, and serves it. This process never imports torch."""

import gc
import logging
from collections.abc import Callable, Mapping
from importlib.metadata import version

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from starlette.exceptions import HTTPException

from auditor.core.errors import AuditorError, InputError, NotFound, printable
from auditor.core.key_files import MAX_BYTES
from auditor.service import broker
from auditor.service.upkeep import Sweeper
from auditor.store import Store, tokens
from auditor.web import dashboard, health, routes
from auditor.web.access import is_loopback
from auditor.web.dashboard.sessions import show_problem

log = logging.getLogger(__name__)


def create_app(store: Store, loopback: bool) -> FastAPI:
    # Swagger's pages load scripts from a CDN, so only the schema is served.
    app = FastAPI(
        title="cot-auditor",
        version=version("cot-auditor"),
        docs_url=None,
        redoc_url=None,
        max_body_size=MAX_BYTES,
    )
    app.state.store, app.state.loopback, app.state.sweeper = store, loopback, Sweeper(store)
    for router in (routes.router, health.router):
        app.include_router(router)
    dashboard.add_to(app, store.settings)
    for kind, status in ((NotFound, 404), (InputError, 400), (AuditorError, 503)):
        app.add_exception_handler(kind, _answer(status, str))
    app.add_exception_handler(RequestValidationError, _answer(422, _first_problem))
    app.add_exception_handler(HTTPException, _refuse)
    return app


def serve(store: Store, host: str, port: int) -> None:
    broker.check(store.settings)
    with store.transaction() as db:
        if not is_loopback(host) and not tokens.every(db):
            raise InputError(
                f"Serving on {host} needs a token. Make one with `auditor token create NAME`."
            )
    app = create_app(store, is_loopback(host))
    gc.freeze()  # Or a long run's page would wait while the collector walks every module.
    with app.state.sweeper.running():
        # The access log is off because a client may put a secret in a URL.
        uvicorn.run(app, host=host, port=port, access_log=False)


def _answer(
    status: int, explain: Callable[[Exception], str]
) -> Callable[[Request, Exception], Response]:
    def handle(request: Request, error: Exception) -> Response:
        detail = explain(error)
        if status == 503:  # The cause names hosts, and a caller may not have shown a token yet.
            log.warning("%s", detail)
            detail = "The service can't do that just now. Its log has the cause."
        return _problem(request, status, printable(detail[:2000]))

    return handle


def _refuse(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return _problem(request, error.status_code, error.detail, error.headers)


def _problem(
    request: Request, status: int, detail: str, headers: Mapping[str, str] | None = None
) -> Response:
    """A page for a browser on the dashboard, and JSON for anything else."""
    is_api = request.url.path.startswith((routes.router.prefix, "/metrics", "/readyz", "/stallz"))
    if not is_api and "text/html" in request.headers.get("accept", ""):
        return show_problem(request, status, detail)
    return JSONResponse({"detail": detail}, status, headers)


def _first_problem(error: Exception) -> str:
    """Without the input, which FastAPI would echo."""
    assert isinstance(error, RequestValidationError)
    problem = error.errors()[0]
    return f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}."
