"""Rows of a log that was made elsewhere."""

import random


def rows(items=30, flag=None, text=True, first=0, **extra):
    """Transcripts whose reasoning gives the behavior away."""
    rng, made = random.Random(0), []
    for item in range(first, first + items):
        for arm in [0, 1] * 8:
            behavior = int(rng.random() < (0.15, 0.65)[arm])
            row = {"id": item, "arm": arm, "behavior": behavior} | extra
            if text:
                verb = "copy" if behavior and arm else "work"
                chain = f"I {verb} it{' out' * rng.randrange(9)}."
                row = {"prompt": f"Task {item}", "reasoning": chain, "answer": "A"} | row
            made.append(row | ({"flag": flag(row)} if flag else {}))
    return made
