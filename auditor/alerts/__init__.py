"""Decides when a series of audits deserves an alert, and delivers it."""
