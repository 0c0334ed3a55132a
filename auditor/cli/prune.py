"""`auditor prune`."""

from typing import Annotated

from typer import Option

from auditor.cli import options as o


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
