"""The questions that are asked of a sender and a receiver."""
