"""How a user names a run at a step."""

import re


def split(text: str) -> tuple[str, int | None]:
    """`RUN[@STEP]`. A bare @ ends a name that itself ends in @ or @NUMBER."""
    match = re.fullmatch(r"(.+)@([0-9]{0,18})", text)
    run, step = match.groups() if match else (text, "")
    return run, int(step) if step else None
