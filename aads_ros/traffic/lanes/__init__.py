"""Preprocessing of a road map into the lane network that free agents move on."""
