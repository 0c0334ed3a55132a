"""Points Schemathesis at things that exist, so that it gets past "not found"."""

import schemathesis


@schemathesis.hook
def map_case(context, case):
    if isinstance(case.body, dict) and len(str(case.body)) % 4:
        real = {"model": "sft/checkpoint-10", "source": "sft"}
        case.body |= {key: value for key, value in real.items() if key in case.body}
    if "run" in (case.path_parameters or {}) and len(str(case.path_parameters["run"])) % 2:
        case.path_parameters["run"] = "sft"
    return case
