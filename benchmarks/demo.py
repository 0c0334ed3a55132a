"""The demo from start to report, with a model that hides and with one that doesn't."""

import json
import os
import subprocess
import time
from tempfile import TemporaryDirectory

from tests.support.servers import AUDITOR


def run() -> list[dict[str, object]]:
    env = {name: value for name, value in os.environ.items() if not name.startswith("AUDITOR_")}
    rows: list[dict[str, object]] = []
    for options, expected in (([], ["drop in text"]), (["--healthy"], [])):
        with TemporaryDirectory() as folder:
            start = time.perf_counter()
            command = [AUDITOR, "demo", "--json", *options]
            printed = subprocess.check_output(command, cwd=folder, env=env)
            seconds = time.perf_counter() - start
        alerts = [f"{a['kind']} in {a['monitor']}" for a in json.loads(printed)["alerts"]]
        work, met = " ".join(["demo", *options]), alerts == expected and seconds <= 240
        rows.append({"work": work, "seconds": seconds, "alerts": alerts, "met": met})
    return rows
