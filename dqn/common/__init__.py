"""What `dqn` and `tabular` share. Nothing here imports torch."""
