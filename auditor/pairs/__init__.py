"""Agent pairs that talk in vectors: their backend, ablations, games and listeners."""
