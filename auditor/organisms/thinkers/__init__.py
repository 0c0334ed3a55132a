"""Organisms whose thoughts test the translators: a code of their own, and a misleading one."""
