# Over 20 moving agents within 40 m of the ego on the generated street, for realtime.py.
density: {vehicles: 45, cyclists: 12, pedestrians: 155}
