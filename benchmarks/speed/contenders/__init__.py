"""Ways to do a `Job`. Each `ready` loads a model, and gives a function from a job to its output."""
