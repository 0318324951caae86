# The default ego. Copy it, change what differs, and pass it as --vehicle.
# Noise and bias are standard deviations. base_link is on the ground under the rear axle.
length_m: 4.7
width_m: 1.8
height_m: 1.5
wheelbase_m: 2.7
rear_overhang_m: 1.05
max_steering_deg: 35.0
max_steering_rate_deg_s: 60.0
steering_lag_s: 0.1
steering_delay_s: 0.0
max_acceleration_mps2: 3.0
max_braking_mps2: 8.0
acceleration_lag_s: 0.1
acceleration_delay_s: 0.0
max_speed_mps: 40.0
max_reverse_speed_mps: 5.0
gear: automatic
command_timeout_s: 1.0
dynamics: null  # kinematic; vehicle_dynamic.yaml has tyre slip and a suspension
imu:
  mount:
    xyz: [0.0, 0.0, 0.0]
    rpy_deg: [0.0, 0.0, 0.0]
  rate_hz: 50.0
  gyro_noise_rad_s: 0.002
  gyro_bias_rad_s: 0.0005
  accelerometer_noise_mps2: 0.02
  accelerometer_bias_mps2: 0.01
  orientation_noise_rad: 0.002
gnss:
  mount:
    xyz: [0.0, 0.0, 0.0]
    rpy_deg: [0.0, 0.0, 0.0]
  rate_hz: 5.0
  horizontal_noise_m: 0.1
  vertical_noise_m: 0.2
  correlation_s: 5.0
wheels: {rate_hz: 50.0, speed_noise_mps: 0.02, scale_error: 0.005, yaw_rate_noise_rad_s: 0.003}
