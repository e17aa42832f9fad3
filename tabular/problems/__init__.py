"""What there is to learn about: environments, their exact models, and the textbook's examples."""
