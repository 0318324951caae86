"""The free-agent simulation: spawning, stepping and standalone runs."""
