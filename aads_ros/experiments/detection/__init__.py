"""`aads experiment images`: 2D object detection."""
