"""Monitors give each rollout a score and a flag. Controls are monitors that read something else."""
