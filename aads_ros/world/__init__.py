"""The core of both `Simulator` and the nodes: time, ego, traffic, sensor timing and the verdict."""
