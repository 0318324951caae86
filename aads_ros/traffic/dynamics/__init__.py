"""The compiled time step of free agents: car following, lane changes and right of way."""
