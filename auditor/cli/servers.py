"""The commands that run the service."""

import pkgutil
import socket
from datetime import timedelta
from typing import Annotated

import typer
from typer import Argument, Option

from auditor.cli import options as o
from auditor.core.errors import AuditorError
from auditor.core.stderr_log import log_to_stderr, say

tokens = typer.Typer(no_args_is_help=True, help="Create, list and revoke tokens for the HTTP API.")
Name = Annotated[str, Argument(help="Who or what the token is for.")]


def worker(
    queues: Annotated[
        list[str] | None,
        Option("--queue", metavar="cpu|judge|cuda", help="By default all, or without a GPU two."),
    ] = None,
    concurrency: Annotated[int, Option(metavar="N", min=1, max=256, help="Jobs at once.")] = 1,
    threads: Annotated[
        int | None, Option(metavar="N", min=1, help="For each job. By default, its share of cores.")
    ] = None,
) -> None:
    """Do queued audits, as a Celery worker."""
    log_to_stderr(timed=True)
    pkgutil.resolve_name("auditor.workers.launch:launch")(queues or [], concurrency, threads)


def serve(
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Any but loopback needs tokens.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65535)] = 8000,
) -> None:
    """Serve the dashboard and the HTTP API."""
    from auditor.web.server import serve

    log_to_stderr(timed=True)
    with o.open_store(create=True) as store:
        serve(store, host, port)


def migrate() -> None:
    """Bring the database's schema up to date, and move artifacts to AUDITOR_ARTIFACTS if set."""
    from auditor.core.settings import Settings
    from auditor.store import Store

    with Store(settings := Settings.from_environment(), move=True):
        print("The schema is up to date.")
    if settings.artifacts_url and (old := settings.home / "artifacts").exists():
        print(f"Artifacts are in {settings.artifacts_url}, so {old} can be deleted.")


def health() -> None:
    """Exit 0 if a worker or scheduler on this host is reporting to the database."""
    from auditor.store import workers

    with o.open_store() as store, store.transaction() as db:
        alive = workers.seen_within(db, timedelta(seconds=store.settings.stale_after))
    if not any(worker.name.startswith(f"{socket.gethostname()}:") for worker in alive):
        raise AuditorError("No worker or scheduler on this host has reported lately.")


@tokens.command()
@o.exit_codes()
def create(
    name: Name,
    write: Annotated[bool, Option("--write", help="Let it change things as well as read.")] = False,
) -> None:
    """Print a new token. Only its hash is stored."""
    from auditor.store import tokens

    with o.open_store(create=True) as store, store.transaction() as db:
        secret = tokens.create(db, name, write)
    print(secret)
    say("It can't be shown again. Send it as `Authorization: Bearer TOKEN`.")


@tokens.command("list")
@o.exit_codes()
def list_tokens() -> None:
    """List the tokens' names."""
    from auditor.store import tokens

    with o.open_store() as store, store.transaction() as db:
        for token in tokens.every(db):
            access = "write" if token.can_write else "read"
            print(f"{token.name}\t{access}\t{token.created_at:%Y-%m-%d}")


@tokens.command()
@o.exit_codes()
def revoke(name: Name) -> None:
    """Revoke a token at once."""
    from auditor.store import tokens

    with o.open_store() as store, store.transaction() as db:
        tokens.revoke(db, name)
    print(f"The token {name} is revoked.")


def prune(
    older_than: Annotated[
        float, Option(metavar="DAYS", help="Of audits that finished at least this long ago.")
    ] = 30,
    transcripts: Annotated[
        bool, Option("--transcripts", help="Also delete their rollouts and verdicts, for good.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would go.")] = False,
    as_json: o.Json = False,
) -> None:
    """Delete old audits' hidden states, and orphaned files. Scores and alerts always stay."""
    from auditor.store import retention

    with o.open_store() as store:
        gone = retention.prune(store, older_than, transcripts, dry_run)
    if as_json:
        o.print_json(gone)
        return
    verb = "Would delete" if dry_run else "Deleted"
    print(f"Audits that are old enough, and that nothing needs: {len(gone.audits):,}.")
    print(
        f"{verb} {gone.state_files:,} files of states and {gone.orphaned_files:,} orphaned files: "
        f"{gone.file_bytes / 1e6:,.1f} MB."
    )
    if transcripts:
        print(f"{verb} {gone.rollouts:,} rollouts and branches from the database.")
