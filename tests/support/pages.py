"""Reads back the text of a report or a card."""

import re
from html.parser import HTMLParser

from markdown_it import MarkdownIt
from pypdf import PdfReader

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name.endswith(("src", "href"))]

    def handle_data(self, data):
        self.text += data


def squeezed(words):
    """Formats break lines where they like."""
    return re.sub(r"\s", "", words)


def read(path):
    if path.suffix == ".pdf":
        pages = (page.extract_text() for page in PdfReader(path).pages)
        return squeezed("".join(pages))
    content = path.read_text()
    if path.suffix in (".html", ".md"):
        content = Page(PARSER.render(content) if path.suffix == ".md" else content).text
    return squeezed(content)
