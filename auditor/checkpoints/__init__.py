"""Finds, verifies, pins and fingerprints models on disk or the Hub, without loading them."""
