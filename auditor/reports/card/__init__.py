"""A section of a system card: several models over several suites, fit to publish as it is."""
