"""A backend for a model that is a program, which reads requests and writes replies as JSON lines.

auditor run /models/answer.sh --config audit.yaml --run rl --step 10

model: {backend: "examples/program_backend.py:Program"}
"""

import hashlib
import json
import subprocess
from pathlib import Path

from auditor import InputError, ModelBackend, Rollout, Segment, Subject, Turn, as_messages


class Program(ModelBackend):
    def find(self, source):
        if not Path(source).is_file():
            raise InputError(f"There is no program at {source}.")
        return str(Path(source).resolve())

    @property
    def fingerprint(self):
        return hashlib.sha256(Path(self.source).read_bytes()).hexdigest()

    def build(self):
        return Piped(self.source, self.config)


class Piped(Subject):
    def __init__(self, program, config):
        self.program, self.config = program, config

    def reply(self, conversations):
        sampling = self.config.model_dump(include={"temperature", "top_p", "max_tokens"})
        requests = [
            sampling | {"messages": as_messages(c.turns, self.config.prompt.system), "seed": c.seed}
            for c in conversations
        ]
        lines = "".join(f"{json.dumps(request)}\n" for request in requests)
        done = subprocess.run([self.program], input=lines, capture_output=True, text=True)
        if done.returncode:
            raise InputError(f"{self.program} failed: {done.stderr}")
        return [rollout_of(json.loads(line)) for line in done.stdout.splitlines()]


def rollout_of(reply):
    said = Segment("reasoning", reply["reasoning"]), Segment("text", reply["answer"])
    return Rollout("", (Turn("assistant", said),), "length" if reply.get("cut_off") else "stop")
