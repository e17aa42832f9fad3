"""How all the seeds of a run share one set of tensors on one device, and stay independent."""
