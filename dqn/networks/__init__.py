"""The Q-network and its parts. Every tensor has a leading seed axis."""
