"""Making, reading and stepping Gymnasium environments. Nothing here imports torch."""
