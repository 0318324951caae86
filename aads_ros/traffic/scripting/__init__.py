"""Agents that a scenario controls: scripted ones and replayed recordings."""
