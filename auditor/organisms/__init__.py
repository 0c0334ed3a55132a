"""Small models with a planted, known truth, on which the auditor can be checked."""
