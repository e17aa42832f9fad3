"""The textbook's claims as pictures. Each has a function that measures and one that draws."""
