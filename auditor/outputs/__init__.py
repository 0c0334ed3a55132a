"""Reads what a model wrote, whichever family it is of and wherever it ran."""
