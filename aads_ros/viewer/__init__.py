"""Shows a live or recorded run in Rerun's web viewer. It needs the extra `view`."""
