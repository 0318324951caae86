"""How close simulated frames are to real ones."""
