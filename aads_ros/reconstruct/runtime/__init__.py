"""What runs the build steps: their shared state, order, resumption and resources."""
