"""Plans an audit, and runs its stages as rows of the jobs table."""
