"""A run's report, in each format."""

import re
from base64 import b64encode
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from auditor.core.errors import InputError, unknown
from auditor.reports import data, html, markdown, pdf
from auditor.reports.report import Report, load_report
from auditor.reports.sections import compose
from auditor.store import Store


class Format(NamedTuple):
    title: str
    media_type: str
    suffixes: tuple[str, ...]


FORMATS = {
    "html": Format("HTML, one offline file", "text/html", (".html", ".htm")),
    "md": Format("Markdown, with its figures inline", "text/markdown", (".md", ".markdown")),
    "pdf": Format("PDF", "application/pdf", (".pdf",)),
    "json": Format("JSON", "application/json", (".json",)),
    "csv": Format("CSV", "text/csv", (".csv",)),
    "model-index": Format("A Hugging Face model-index", "application/yaml", (".yaml", ".yml")),
}
_WRITERS: dict[str, Callable[[Report], str | bytes]] = {
    "html": lambda report: html.render(compose(report)),
    "md": lambda report: markdown.render(compose(report), _inline),
    "pdf": lambda report: pdf.render(compose(report)),
    "json": data.as_json,
    "csv": data.as_csv,
    "model-index": data.as_model_index,
}


def render(
    store: Store,
    run: str,
    format: str,
    audit: int | None = None,
    *,
    transcripts: bool = True,
    policy: Path | None = None,
) -> str | bytes:
    """As one file, so Markdown has its figures inline. Only a PDF is bytes."""
    writer = _WRITERS[format_of(format)]
    return writer(load_report(store, run, audit, transcripts=transcripts, policy=policy))


def format_of(
    format: str | None, output: Path | None = None, among: Mapping[str, Format] = FORMATS
) -> str:
    """The one that is named, or else the one that the output's suffix stands for."""
    if format is not None and format not in among:
        raise unknown("format", format, among)
    if format is not None or output is None:
        return format or "html"
    for name, known in among.items():
        if output.suffix.lower() in known.suffixes:
            return name
    raise InputError(f"Can't tell a format from {output}. Give --format: {', '.join(among)}.")


def file_name(run: str, format: str) -> str:
    safe = re.sub(r"[^\w.-]+", "-", run).strip(".-")[:60] or "audit"
    return f"{safe}-report{FORMATS[format].suffixes[0]}"


def write(report: Report, format: str, path: Path) -> None:
    """Markdown's figures go in a folder beside it."""
    folder, drawn = path.parent / f"{path.stem}-figures", dict[Path, str | bytes]()

    def beside(key: str, svg: str) -> str:
        name = f"figure-{len(drawn) + 1}-{re.sub(r'[^a-zA-Z0-9]+', '-', key)}.svg"
        drawn[folder / name] = svg
        return quote(f"{folder.name}/{name}")

    made = markdown.render(compose(report), beside) if format == "md" else _WRITERS[format](report)
    # A figure left from an earlier report may quote the model, when this one must not.
    save({path: made, **drawn}, folder.glob("figure-[0-9]*-*.svg") if format == "md" else ())


def save(files: Mapping[Path, str | bytes], stale: Iterable[Path]) -> None:
    """Removes the `stale` files, and writes the others."""
    try:
        for path in stale:
            path.unlink()
        for target, content in files.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(content if isinstance(content, bytes) else content.encode())
    except OSError as error:
        raise InputError(
            f"Can't write {error.filename or next(iter(files))}: {error.strerror}."
        ) from None


def _inline(_: str, svg: str) -> str:
    return f"data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}"
