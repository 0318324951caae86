"""The vehicle that carries the sensors: its state, motion models and instruments."""
