"""Readiness and progress reports of the nodes, sensor statistics and the run summary."""
