"""Road users over time: simulated, replayed or scripted."""
