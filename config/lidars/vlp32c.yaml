# Velodyne VLP-32C. Beam angles from ros-drivers/velodyne (BSD). Ranges and noise are typical
# values; `aads fit-lidar` measures those of a real unit.
columns: 1808
min_range_m: 0.4
max_range_m: 200
dark_range_m: 120
range_noise_m: 0.015
azimuth_noise_deg: 0.01
elevation_deg: [
  -25, -15.639, -11.31, -8.843, -7.254, -6.148, -5.333, -4.667, -4, -3.667, -3.333, -3, -2.667,
  -2.333, -2, -1.667, -1.333, -1, -0.667, -0.333, 0, 0.333, 0.667, 1, 1.333, 1.667, 2.333, 3.333,
  4.667, 7, 10.333, 15
]
azimuth_offset_deg: [
  -1.4, 1.4, -1.4, 1.4, -1.4, 1.4, -4.2, -1.4, 1.4, 4.2, -4.2, -1.4, 1.4, 4.2, -4.2, -1.4, 1.4,
  4.2, -4.2, -1.4, 1.4, 4.2, -4.2, -1.4, 1.4, 4.2, -1.4, 1.4, -1.4, 1.4, -1.4, 1.4
]
