# Hesai XT16. Beam angles from TIER IV's nebula (Apache-2.0). Ranges and noise are typical
# values; `aads fit-lidar` measures those of a real unit.
columns: 2000
min_range_m: 0.05
max_range_m: 120
dark_range_m: 80
range_noise_m: 0.015
azimuth_noise_deg: 0.01
elevation_deg: [
  -15, -13, -11, -9, -7, -5, -3, -1, 1, 3, 5, 7, 9, 11, 13, 15
]
