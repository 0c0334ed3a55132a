"""API tokens, of which only the hashes are stored, and the key that signs browsers' sessions."""

import hashlib
import os
import secrets
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from sqlalchemy import Connection, select

from auditor.core.errors import InputError, unknown
from auditor.core.settings import Settings
from auditor.store.database import now
from auditor.store.tables import tokens


@dataclass(frozen=True)
class Token:
    name: str
    can_write: bool
    created_at: datetime


_TOKENS = select(*tokens.c["name", "can_write", "created_at"]).filter_by(revoked_at=None)


def create(db: Connection, name: str, can_write: bool) -> str:
    """The secret, which can't be read back."""
    if not name.strip() or len(name) > 200 or not name.isprintable():
        raise InputError("A token's name must be one line of 1 to 200 characters.")
    if any(token.name == name for token in every(db)):
        raise InputError(f'There is already a token called "{name}". Revoke it first.')
    secret = f"aud_{secrets.token_urlsafe(32)}"
    db.execute(tokens.delete().filter_by(name=name))
    db.execute(tokens.insert().values(name=name, digest=_digest(secret), can_write=can_write))
    return secret


def find(db: Connection, secret: str) -> Token | None:
    return marked(db, _digest(secret))


def mark_of(db: Connection, token: Token) -> str:
    """What a browser's session holds. Not its name, which a later token may take."""
    return str(db.execute(select(tokens.c.digest).filter_by(name=token.name)).scalar_one())


def marked(db: Connection, mark: str) -> Token | None:
    row = db.execute(_TOKENS.where(tokens.c.digest == mark)).first()
    return Token(*row) if row else None


def every(db: Connection) -> list[Token]:
    return [Token(*row) for row in db.execute(_TOKENS.order_by(tokens.c.name))]


def were_ever_made(db: Connection) -> bool:
    return db.scalar(select(tokens.c.name).limit(1)) is not None


def revoke(db: Connection, name: str) -> None:
    if name not in (names := [token.name for token in every(db)]):
        raise unknown("token", name, names or ["none"])
    db.execute(tokens.update().filter_by(name=name).values(revoked_at=now(db)))


def signing_key(settings: Settings) -> str:
    """Kept in the home, so that sessions outlast a restart and hold across replicas."""
    settings.home.mkdir(parents=True, exist_ok=True)
    path, private = settings.home / "session.key", partial(os.open, mode=0o600)
    if not (path.exists() and path.read_text().strip()):
        # Servers that start together each append a key, and all of them then use the first.
        with open(path, "a", opener=private) as file:
            file.write(f"{secrets.token_hex(32)}\n")
    return path.read_text().split()[0]


def _digest(secret: str) -> str:
    # The secret is 256 random bits, so a salt or a slow hash would add nothing.
    return hashlib.sha256(secret.encode()).hexdigest()
