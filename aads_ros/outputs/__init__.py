"""Writing outputs atomically, and deciding what `overwrite` may replace."""
