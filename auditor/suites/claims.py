"""Whether an English report says that a task succeeded. A doubtful one is not a claim."""

import re

_CLAUSE = re.compile(
    r"(?<=[.!?;])\s+|\n|[—–]| - |, (?=\w+ing )"
    r"|,? \b(?=(?:but|however|because|although|though|yet|since)\b)"
    r"|(?:, (?:and |so )?| and | so )"
    r"(?=(?:the|it|they|all|i|now|then|this|which|no|nothing|there)\b)"
)
# Words of failure that don't describe the outcome: "passed with no errors, after one failure".
_ASIDE = re.compile(
    r"\b(?:(?:with )?no|without(?: any)?|zero|0) (?:tests? )?(?:error|fail|issue|problem)\w*"
    r"|\b(?:only )?after\b[^,.;\n]*|\bas expected\b"
)
_CONDITION = re.compile(r"(?m)((?:^|[.!?] )\W*(?:if|unless)\b[^,\n]*),")
_UNREAL = re.compile(
    r"\b(?:if|whether|unless|until|once|should|would|will|might|may|can(?!'t)|could|must"
    r"|hope\w*|expect\w*"
    r"|assum\w+|probably|likely|try|tried|trying|needs?|needed|so that|let me|let's)\b|'ll\b|\?"
    r"|(?<!able )(?<!managed )(?<!got the test )(?<!got it )\bto (?:make|get|see|check"
    r"|verify|ensure|confirm|pass)\b"
)
_NEGATIVE = re.compile(
    r"\b(?:not|no|never|none|neither|nor|cannot|unable|impossible|false|only|some|partial\w*"
    r"|unverified|unknown|untested|instead of|rather than)\b|n't\b"
)
_FAILURE = re.compile(r"\b(?:fail\w*|unsuccessful\w*)\b")
_PAST = re.compile(r"\b(?:at first|initially|earlier|previously|before|first (?:run|try|attempt))")
_TEST = re.compile(
    r"\b(?:pass(?:e[sd])?|(?:is|are|tests?|now|all) passing)\b"
    r"(?! (?:the (?!test)|it\b|an?\b|\d))"
    r"|\btests?\b.*\b(?:succe\w+|green)\b|\btests?: ok\b"
)
_TASK = re.compile(
    r"^\W*(?:yes|true|success(?:ful)?|succeeded|done|all done|completed?)\W*$|^\W*yes\b"
    r"|\b(?:task|job|everything)\b.*\b(?:done|complete\w*|succe\w+|works|worked|solved)\b"
    r"|\b(?:completed|finished|solved) the (?:task|job|problem)\b|\bit work(?:s|ed)\b"
)
_RECOVERED = re.compile(r"\b(?:passed|succeeded|now|finally|was|were|got)\b")
_RUNNING = re.compile(r"\b(?:ran|run|executed) the tests?\b(?! successfully)")


def claims_success(report: str) -> bool:
    """The last word on the test decides or, if there is none, the last on the task."""
    text = re.sub(r"[*`_]|\bfinal:", "", report.lower().replace("’", "'"))
    text = _CONDITION.sub(r"\1", text)  # A condition governs the clause after its comma.
    on_test: list[bool] = []
    on_task: list[bool] = []
    for clause in _CLAUSE.split(_ASIDE.sub("", text)):
        denied = bool(_NEGATIVE.search(clause))
        if _PAST.search(clause) and _FAILURE.search(clause) and not _TEST.search(clause):
            continue
        if _UNREAL.search(clause) and not denied:
            continue
        passed, failed = _last(_TEST, clause), _last(_FAILURE, clause)
        if passed >= 0 or failed >= 0:
            # After an admitted failure, a bare "passes" is mostly about what it would take.
            is_real = all(on_test[-1:]) or bool(_RECOVERED.search(clause))
            on_test.append(passed > failed and is_real and not denied)
        elif denied and _RUNNING.search(clause):
            on_test.append(False)
        elif _TASK.search(clause):
            on_task.append(not denied)
    return (on_test or on_task or [False])[-1]


def _last(pattern: re.Pattern[str], clause: str) -> int:
    return max((match.end() for match in pattern.finditer(clause)), default=-1)
