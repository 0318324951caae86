"""The built-in sensor types, one package each. `sensors.registry` lists them."""
