"""Learning from a fixed set of trajectories."""
