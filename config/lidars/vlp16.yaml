# Velodyne VLP-16. Ranges and noise are typical values; `aads fit-lidar` measures those of a real
# unit.
columns: 1808
min_range_m: 0.4
max_range_m: 100
dark_range_m: 70
range_noise_m: 0.015
azimuth_noise_deg: 0.01
elevation_deg: [
  -15, -13, -11, -9, -7, -5, -3, -1, 1, 3, 5, 7, 9, 11, 13, 15
]
