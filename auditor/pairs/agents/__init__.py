"""A sender and a receiver that talk in vectors. The user's code is called, and never trusted."""
