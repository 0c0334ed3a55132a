"""The database and the artifact files. Nothing below this layer touches either."""

from auditor.store.database import Store

__all__ = ["Store"]
