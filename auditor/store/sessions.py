"""What a browser's session rests on: the key that signs it, and the token that it stands for."""

import os
import secrets
from functools import partial

from sqlalchemy import Connection, select

from auditor.core.settings import Settings
from auditor.store.tables import tokens
from auditor.store.tokens import Token


def signing_key(settings: Settings) -> str:
    """Kept in the home, so that sessions outlast a restart and hold across replicas."""
    settings.home.mkdir(parents=True, exist_ok=True)
    path, private = settings.home / "session.key", partial(os.open, mode=0o600)
    if not (path.exists() and path.read_text().strip()):
        # Servers that start together each append a key, and all of them then use the first.
        with open(path, "a", opener=private) as file:
            file.write(f"{secrets.token_hex(32)}\n")
    return path.read_text().split()[0]


def mark_of(db: Connection, token: Token) -> str:
    """Not its name, which a later token may take once this one is revoked."""
    return str(db.execute(select(tokens.c.digest).filter_by(name=token.name)).scalar_one())


def token_marked(db: Connection, mark: str) -> Token | None:
    query = select(*tokens.c["name", "can_write", "created_at"])
    row = db.execute(query.filter_by(digest=mark, revoked_at=None)).first()
    return Token(*row) if row else None
