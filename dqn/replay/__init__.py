"""Experience replay: the buffer, how it is sampled, and fixed datasets."""
