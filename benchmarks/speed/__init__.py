"""Our speed beside what users would run instead. docs/reference/benchmarks.md has the methods."""
