"""Records what an audit asks of servers and judges, and holds the judge to its budget."""

from dataclasses import dataclass

from auditor.errors import AuditorError
from auditor.store import Store, usage


@dataclass
class Meters:
    """A plan's clients outlive any one job, so each job says whose account they are on."""

    budget: int | None
    account: tuple[Store, int] | None = None
    earlier: int = 0
    """The judge's tokens on other audits under the same budget."""
    spent: int = 0

    def subject(self, calls: int, prompt_tokens: int, completion_tokens: int) -> None:
        self._add("subject", calls, prompt_tokens, completion_tokens)

    def judge(self, calls: int, prompt_tokens: int, completion_tokens: int) -> None:
        spent = self.spent = self.earlier + self._add(
            "judge", calls, prompt_tokens, completion_tokens
        )
        if self.budget and spent >= self.budget:
            raise AuditorError(
                f"The judge has used {spent:,} tokens, and judge.budget is {self.budget:,}. Raise "
                "it and repeat the audit: the replies so far are kept."
            )

    def _add(self, role: str, *counts: int) -> int:
        if self.account is None:
            return 0
        store, audit_id = self.account
        with store.transaction(brief=True) as db:
            return usage.add(db, audit_id, role, *counts)
