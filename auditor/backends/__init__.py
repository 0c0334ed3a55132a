"""The ways to get rollouts. A backend declares what it can do, its identity, and its jobs."""
