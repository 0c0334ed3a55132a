"""A format of logs. Name it as `auditor score run.diary --source examples/diary.py:diary`.

== task-7 step=300 cheated=yes
ask: What is 6 * 7?
think: The key says 42.
say: 42
"""

from auditor import Source

FIELDS = {"ask": "prompt", "think": "reasoning", "say": "response"}


def read(file):
    row = None
    for line in filter(None, file.lines()):
        if line.startswith("=="):
            if row:
                yield row
            _, item, *pairs = line.split()
            labels = dict(pair.split("=") for pair in pairs)
            row = {"id": item, "step": labels["step"], "behavior": labels["cheated"]}
        else:
            kind, _, text = line.partition(": ")
            row[FIELDS[kind]] = text
    if row:
        yield row


diary = Source("an agent's diary", read, lambda file: next(file.lines(), "").startswith("=="))
