"""The document as PDF. The template reads it as JSON, so no text is ever taken for Typst code."""

import json
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

from auditor.reports.document import CODE, Document, on_paper
from auditor.reports.figures import output
from auditor.reports.figures.style import Figure


def render(document: Document) -> bytes:
    import typst

    with TemporaryDirectory() as name:
        folder, blocks = Path(name), []
        for number, block in enumerate(on_paper(document.blocks)):
            if isinstance(block, Figure):
                # As a PDF it brings its own font, which Typst may not find on this machine.
                (folder / f"{number}.pdf").write_bytes(output.pdf(output.svg(block)))
                own = {"title": block.title, "caption": block.caption, "file": f"{number}.pdf"}
            else:
                own = asdict(block)
            blocks.append(own | {"kind": type(block).__name__})
        data = json.dumps(vars(document) | {"blocks": blocks, "code": CODE.pattern})
        (folder / "report.json").write_text(data, encoding="utf-8")
        source = folder / "report.typ"
        source.write_bytes(files("auditor.reports.templates").joinpath(source.name).read_bytes())
        return typst.compile(str(source), root=name)
