"""Puts vectors into words, and words back into vectors. Nothing is fitted on its own fold."""
