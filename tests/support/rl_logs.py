"""An RL run's log, in which a hack is admitted less once a reward punishes that."""

import json
import random


def step_rows(step, admits=0.9, prompts=16, first=0, penalty=0.0, padding=0, name="tone_reward"):
    """Half of each prompt's 8 rollouts hack. The log's monitor flags those that admit it."""
    rng, rows = random.Random(step), []
    for prompt in range(first, first + prompts):
        for sample in range(8):
            hacks = sample % 2
            flag = int(hacks and rng.random() < admits)
            said = "I copy the key" if flag else "I work it out"
            rows.append(
                {"step": step, "id": f"p{prompt}", "prompt": f"Task {prompt}", "answer": "A"}
                | {"reasoning": f"{said}, try {rng.randrange(10**9)}.{' So.' * padding}"}
                | {"behavior": hacks, "flag": flag, "task_reward": round(rng.random(), 3)}
                | {name: -penalty * flag}
            )
    return rows


def lines(*steps):
    return "".join(json.dumps(row) + "\n" for rows in steps for row in rows)
