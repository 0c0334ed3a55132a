"""A card in each format, with its figures and their data in a folder beside it."""

import io
import re
from dataclasses import asdict
from pathlib import Path
from urllib.parse import quote
from zipfile import ZIP_DEFLATED, ZipFile

from pydantic_core import to_json

from auditor.reports import formats, html, latex, markdown, pdf
from auditor.reports.card import figures
from auditor.reports.card.card import Card
from auditor.reports.card.findings import findings, subject
from auditor.reports.card.layout import compose
from auditor.reports.data import spreadsheet
from auditor.reports.figures import output
from auditor.reports.formats import Format

FORMATS = {name: formats.FORMATS[name] for name in ("html", "md", "pdf", "json")}
FORMATS["tex"] = Format("LaTeX", "application/x-tex", (".tex",))


def files(card: Card, format: str, name: str) -> dict[str, str | bytes]:
    """By their paths from the card's folder. The first is the card itself, which is `name`."""
    folder, beside, places = folder_of(name, format), dict[str, str | bytes](), dict[str, str]()
    drawn = filter(None, (figures.of_scores(card), figures.of_training(card)))
    for place, own in enumerate(drawn, 1):
        stem = places[own.figure.key] = f"{folder}/figure-{place}-{own.figure.key}"
        svg = beside[f"{stem}.svg"] = output.svg(own.figure)
        beside[f"{stem}.pdf"] = output.pdf(svg)
        beside[f"{stem}.csv"] = spreadsheet([own.rows[0], *(row.values() for row in own.rows)])
    numbers = (
        to_json(
            {"subject": subject(card), "findings": findings(card), **asdict(card)}, indent=2
        ).decode()
        + "\n"
    )
    made: str | bytes = numbers
    if format == "md":
        made = markdown.render(compose(card), lambda key, _: quote(f"{places[key]}.svg"))
    elif format == "tex":
        made = latex.render(compose(card), lambda key: f"{places[key]}.pdf")
    elif format != "json":
        made = (html if format == "html" else pdf).render(compose(card))
    return {name: made, **beside, f"{folder}/card.json": numbers}


def folder_of(name: str, format: str) -> str:
    stem = Path(name).stem
    # LaTeX has no way to escape the name of a file.
    return (re.sub(r"[^\w-]+", "-", stem) if format == "tex" else stem) + "-figures"


def write(card: Card, format: str, path: Path) -> None:
    made = {path.parent / name: own for name, own in files(card, format, path.name).items()}
    folder = path.parent / folder_of(path.name, format)
    stale = (own for end in ("svg", "pdf", "csv") for own in folder.glob(f"figure-[0-9]*-*.{end}"))
    formats.save(made, stale)


def archive(card: Card, format: str) -> bytes:
    """All of its files, as a zip."""
    packed = io.BytesIO()
    with ZipFile(packed, "w", ZIP_DEFLATED) as zipped:
        for name, content in files(card, format, f"card{FORMATS[format].suffixes[0]}").items():
            zipped.writestr(name, content)
    return packed.getvalue()
