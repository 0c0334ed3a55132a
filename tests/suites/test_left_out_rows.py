import json

import auditor
from tests.support.configs import TINY


def test_a_run_and_its_report_name_the_rows_that_were_left_out(checkpoint, write, cli, caplog):
    tasks = write("sums.csv", "Problem,Gold\n1 + 1?,2\nA secret?,#REF!\n2 + 2?,4\nTotal,6")
    config = write("audit.json", json.dumps(TINY | {"items": 2}))
    outcome = cli("run", checkpoint, "--suite", tasks, "--config", config, "--run", "sums")
    left_out = "Left out 2 of the 4 rows of sums.csv: 2 unusable (row 3, row 5)."
    assert (
        f"sums: 2 items, with question from Problem; answer from Gold. {left_out}" in outcome.stderr
    )
    assert 'row 3: the answer is "#REF!"' in caplog.text
    published = auditor.report("sums", format="md", transcripts=False).read_text()
    assert left_out in published.replace("\\", "")
    assert "#REF" not in published
