"""The samples that lm-evaluation-harness writes with `--log_samples`."""

from collections.abc import Iterator
from dataclasses import replace

from auditor.sources.source import LogFile, Source
from auditor.tables.rows import Row

_FIELDS = {
    "id": ("id", "doc_id"),
    "messages": (),
    "prompt": ("arguments.gen_args_0.arg_0", "arguments.0.0"),
    "answer": ("resps",),
}


def _read(file: LogFile) -> Iterator[Row]:
    """Each way of extracting the answer has its own row, with the same responses."""
    first: dict[str, str | None] = {}
    repeats = 0
    for row in file.rows:
        sample = repr([row.get(name) for name in ("step", "doc_id", "prompt_hash", "resps")])
        if first.setdefault(sample, row.text("filter")) == row.text("filter"):
            yield _flattened(row)
        else:
            repeats += 1
    if repeats:
        name = file.rows[0].text("filter")
        file.caveat(f'Each response is read once, with its scores under the filter "{name}".')


SOURCE = Source(
    "lm-evaluation-harness samples",
    _read,
    lambda file: isinstance(file.rows[0].get("resps"), list) and file.rows[0].has("doc_id"),
    lambda file: _FIELDS,
    known=("doc", "arguments", "filtered_resps"),
)


def _flattened(row: Row) -> Row:
    """`resps` has a list for each request, and in that a response for each repeat."""
    match row.get("resps"):
        case [list(repeats)] if all(isinstance(text, str | None) for text in repeats):
            return replace(row, fields={**row.fields, "resps": repeats})
    raise row.error(
        '"resps" holds likelihoods, and no text that the model wrote. '
        "Run a task whose output_type is generate_until."
    )
