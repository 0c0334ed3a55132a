"""The dashboard, as a browser without scripts visits it."""

import re
from html import unescape

from fastapi.testclient import TestClient

from auditor.web.server import create_app


def visit(store, loopback=True):
    app = create_app(store, loopback)
    return TestClient(app, base_url="http://127.0.0.1", headers={"Accept": "text/html"})


def post(site, path, headers=None, **fields):
    csrf = re.search(r'name="csrf" value="([^"]+)"', site.get("/sign-in").text)[1]
    return site.post(path, data={"csrf": csrf} | fields, headers=headers, follow_redirects=False)


def links(page, pattern=""):
    return [unescape(link) for link in re.findall(f'href="(/[^"]*{pattern}[^"]*)"', page.text)]


def crawl(site):
    """One page of each kind that links lead to."""
    pages, waiting = {}, ["/"]
    while waiting:
        link = waiting.pop()
        if (kind := re.sub(r"=[^&]*", "", link)) not in pages and "/static/" not in link:
            pages[kind] = site.get(link)
            waiting += links(pages[kind])
    return pages
