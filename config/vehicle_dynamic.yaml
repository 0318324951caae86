# The default ego with actuator delays, tyre slip and a suspension. Pass it as --vehicle.
# The values under `dynamics` are the defaults; vehicle.yaml lists the other keys.
steering_delay_s: 0.15
acceleration_delay_s: 0.1
dynamics:
  mass_kg: 1500.0
  front_weight_fraction: 0.55
  front_cornering_stiffness_n_rad: 90000.0
  rear_cornering_stiffness_n_rad: 110000.0
  friction: 0.9
  pitch_deg_per_g: 2.0
  roll_deg_per_g: 5.0
  suspension_hz: 1.5
  suspension_damping: 0.4
