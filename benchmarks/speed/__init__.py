"""Our speed beside what users would run instead. docs/benchmarks.md has each row's method."""
