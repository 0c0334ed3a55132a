"""Senders and receivers with a planted flaw, and sound ones beside them."""
