"""Gymnasium vector environments, stepped so that each step is a transition in every row."""
