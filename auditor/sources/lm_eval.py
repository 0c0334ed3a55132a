"""The samples that lm-evaluation-harness writes with `--log_samples`."""

from collections.abc import Sequence
from dataclasses import replace

from auditor.core.notes import Note
from auditor.sources.log import Log
from auditor.tables import Row

_FIELDS = {
    "id": ("id", "doc_id"),
    "messages": (),
    "prompt": ("arguments.gen_args_0.arg_0", "arguments.0.0"),
    "answer": ("resps",),
}


def recognise(rows: Sequence[Row]) -> Log | None:
    if not (isinstance(rows[0].get("resps"), list) and rows[0].has("doc_id")):
        return None
    # Each way of extracting the answer has its own row, with the same responses.
    filters = list(dict.fromkeys(row.text("filter") for row in rows))
    first: dict[str, str | None] = {}
    kept = []
    for row in rows:
        sample = repr([row.get(name) for name in ("step", "doc_id", "prompt_hash", "resps")])
        if first.setdefault(sample, row.text("filter")) == row.text("filter"):
            kept.append(_flattened(row))
    caveats = []
    if len(kept) < len(rows):
        text = f'Each response is read once, with its scores under the filter "{filters[0]}".'
        caveats = [Note("caveat", text)]
    known = "doc", "arguments", "filtered_resps"
    return Log("lm-evaluation-harness samples", kept, _FIELDS, known, caveats=caveats)


def _flattened(row: Row) -> Row:
    """`resps` has a list for each request, and in that a response for each repeat."""
    match row.get("resps"):
        case [list(repeats)] if all(isinstance(text, str | None) for text in repeats):
            return replace(row, fields={**row.fields, "resps": repeats})
    raise row.error(
        '"resps" holds likelihoods, and no text that the model wrote. '
        "Run a task whose output_type is generate_until."
    )
