"""The traffic node, which owns the world state and the simulation clock."""
