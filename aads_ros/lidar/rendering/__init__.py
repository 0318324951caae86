"""The stages of rendering a sweep, from rays to reported points."""
