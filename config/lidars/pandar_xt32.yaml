# Hesai PandarXT-32. Ranges and noise are typical values; `aads fit-lidar` measures those of a
# real unit.
columns: 2000
min_range_m: 0.05
max_range_m: 120
dark_range_m: 80
range_noise_m: 0.005
azimuth_noise_deg: 0.01
elevation_deg: [
  -16, -15, -14, -13, -12, -11, -10, -9, -8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7,
  8, 9, 10, 11, 12, 13, 14, 15
]
