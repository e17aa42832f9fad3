"""Learning from experience, in compiled code. Read `loop`, then `rules`."""
