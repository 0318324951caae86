"""Road users over time."""
