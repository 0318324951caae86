"""`aads experiment paths`: trajectory prediction."""
