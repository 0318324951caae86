"""Geometry and image operations that several build steps use."""
