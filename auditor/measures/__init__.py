"""Each measure asks one question of a suite's evidence, and answers with its own metrics."""
