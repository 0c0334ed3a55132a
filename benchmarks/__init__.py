"""Runs that are too long for the tests. docs/performance.md has their current figures."""
