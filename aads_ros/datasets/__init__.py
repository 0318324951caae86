"""Writing rendered frames to files: single frames, and whole labelled data sets."""
