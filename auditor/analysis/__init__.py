"""Stored results as answers: verdicts, history, comparisons, transcripts and the gate."""
