"""Runs that are too long for the tests. docs/results.md has their current figures."""
