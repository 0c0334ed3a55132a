"""Schedules audits for whoever will run them: submitting, watching and upkeep."""
