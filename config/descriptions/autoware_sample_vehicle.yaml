# The default ego of the Autoware profiles: sample_vehicle of autowarefoundation/autoware_launch
# (Apache-2.0), with the IMU and the GNSS antenna of its sample_sensor_kit.
length_m: 4.89
width_m: 1.896
height_m: 2.5
wheelbase_m: 2.79
rear_overhang_m: 1.1
max_steering_deg: 40.107
imu:
  mount: {xyz: [0.9, 0.0, 2.0], rpy_deg: [-179.943, -0.859, 177.914]}
gnss:
  mount: {xyz: [0.7971, 0.0035, 1.8015], rpy_deg: [-0.057, 0.859, -2.086]}
