"""The report, the terminal and the dashboard show the same tables."""

import json
import re
from html import unescape

import auditor
from auditor.reports import formats
from auditor.reports.document import Table
from auditor.reports.sections import tables
from auditor.reports.summary import summarise
from auditor.reports.terminal import print_result
from tests.releases.answers import visit


def test_every_row_of_scores_reads_the_same_everywhere(store, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    rows = [{"id": n // 2, "behavior": n % 2, "flag": n % 2 and n % 5 > 0} for n in range(80)]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    result = auditor.score(tmp_path / "log.jsonl", config={"monitors": []}, run="rl")
    print_result(result)
    pages = formats.render(store, "rl", "html"), visit(store).get("/audits/1").text
    shown = [capsys.readouterr().out, *(unescape(re.sub("<[^>]*>", "", page)) for page in pages)]

    laid_out = [block for block in tables.scores(summarise(result)[0]) if isinstance(block, Table)]
    said = ["".join(c.text + c.aside for c in row[:-1]) for t in laid_out for row in t.rows]
    assert said[0].startswith("flag0.80[")
    for text in shown:
        squeezed = "".join(text.split())
        assert [row for row in said if "".join(row.split()) not in squeezed] == []
