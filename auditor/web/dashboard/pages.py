"""Turns a template into a response, under headers that keep stored text from acting."""

import secrets
from datetime import datetime
from http import HTTPStatus
from urllib.parse import urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from auditor.alerts.stalls import remedy
from auditor.alerts.wording import name
from auditor.analysis.bars import of_values
from auditor.analysis.labels import ROLES, paid
from auditor.core.directions import NO_CLEAR_CHANGE
from auditor.core.rounding import alone, counted, rounded
from auditor.reports.figures import thoughts
from auditor.reports.figures.output import embed

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def show(request: Request, template: str, status: int = 200, /, **values: object) -> Response:
    token = getattr(request.state, "token", None)
    shared = {
        "admitted": hasattr(request.state, "token"),
        "token": token,
        "can_write": token is None or token.can_write,
        "settings": request.app.state.store.settings,
        "path": request.url.path,
        "query": dict(request.query_params),
    }
    if "csrf" not in values:
        shared["csrf"] = request.session.setdefault("csrf", secrets.token_urlsafe())
    page = _TEMPLATES.get_template(f"{template}.html").render(shared | values)
    # Model text can hold half of a surrogate pair, which UTF-8 can't.
    return HTMLResponse(page.encode(errors="replace"), status, HEADERS)


def prepare() -> None:
    """Or else each page's first reader would wait for it to compile."""
    for template in _TEMPLATES.list_templates(extensions=["html"]):
        _TEMPLATES.get_template(template)


def go_to(path: str) -> Response:
    return RedirectResponse(path, HTTPStatus.SEE_OTHER)


def url(path: str, /, **query: object) -> str:
    """Names go in the query, since a browser would resolve a `..` in the path."""
    given = urlencode({key: value for key, value in query.items() if value not in (None, "")})
    return f"{path}?{given}" if given else path


def _prose(text: object) -> Markup:
    """A message marks commands with backticks."""
    pieces = str(text).split("`")
    if len(pieces) % 2 == 0:
        pieces = [str(text)]
    return Markup().join(
        Markup("<code>{}</code>").format(piece) if index % 2 else piece
        for index, piece in enumerate(pieces)
    )


def _when(time: datetime) -> Markup:
    element = Markup('<time datetime="{}">{:%Y-%m-%d %H:%M} UTC</time>')
    return element.format(time.isoformat(), time)


_TEMPLATES = Environment(
    loader=PackageLoader("auditor.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals |= {
    "url": url,
    "zip": zip,
    "embed": embed,
    "rounded": rounded,
    "of_values": of_values,
    "remedy": remedy,
    "roles": ROLES,
    "no_clear_change": NO_CLEAR_CHANGE,
    "series_name": name,
    "kind": lambda block: type(block).__name__,
}
_TEMPLATES.filters |= {
    "prose": _prose,
    "when": _when,
    "token": thoughts.shown,
    "alone": alone,
    "paid": paid,
    "fixed": lambda score: f"{score:z,.2f}".replace("-", "−"),
    "signed": lambda shown: f"+{shown}" if float(shown) > 0 else shown.replace("-", "−"),
    "counted": counted,
}
