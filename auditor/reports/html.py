"""The document as HTML: one file that loads nothing and runs no script."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from auditor.reports.document import Document
from auditor.reports.figures import output


def render(document: Document) -> str:
    templates = Environment(
        loader=PackageLoader("auditor.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    template = templates.get_template("report.html")
    return template.render(
        document=document, kind=lambda block: type(block).__name__, svg=output.svg
    )
