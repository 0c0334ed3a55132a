"""Finds, verifies, pins and fingerprints models wherever they lie, without loading them."""
