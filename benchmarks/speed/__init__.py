"""Our speed beside what users would run instead. docs/results.md has the methods."""
