"""A whole run: its seeds, its folder, and what it shows at the end."""
