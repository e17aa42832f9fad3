"""All that surrounds the loop: set-up, logging, checkpoints and results."""
