"""Puts vectors into words, and words back into vectors. No translator sees its own fold."""
