"""Reference games in which one agent sends another a vector: their data, agents and training.

Nothing here scores a pair. That is an audit's job, as it is for a user's own agents.
"""
