"""Seeds SQLite with a run of many logged steps on two suites, with rewards and an alert.

Its first and last steps are scored, and those between are copies of their rows.
"""

import shutil
from contextlib import closing
from pathlib import Path

import auditor
from benchmarks.alerts import own_home
from benchmarks.large_run import connect, copy_rows

RUN, SUITES, _SCORED = "long", ("code", "maths"), 8


def seed(home: Path, steps: int) -> None:
    from tests.support.rl_logs import lines, step_rows

    if (done := home.with_suffix(".done")).exists():
        return
    shutil.rmtree(home, ignore_errors=True)
    home.mkdir(parents=True)
    admits = dict.fromkeys(range(_SCORED), 0.9) | dict.fromkeys(range(steps - 4, steps), 0.3)
    log = home / "log.jsonl"
    log.write_text(lines(*(step_rows(n, share, first=16 * n) for n, share in admits.items())))
    with own_home(str(home)):
        for suite in SUITES:
            auditor.score(log, run=RUN, suite=suite, config={"text": {"encoder": None}})
    with closing(connect(home)) as db, db:
        healthy = "SELECT id FROM audits WHERE step = ? ORDER BY id"
        new = len(admits) * len(SUITES)
        for step in range(_SCORED, steps - 4):
            for (old,) in db.execute(healthy, [1 + step % (_SCORED - 1)]).fetchall():
                copy_rows(db, "audits", f"id = {old}", id=(new := new + 1), step=step)
                for table in ("jobs", "metrics", "looks"):
                    copy_rows(db, table, f"audit_id = {old}", audit_id=new)
    done.touch()
