# From `aads fit-traffic`. Lists of seven hold the quantiles (0.005, 0.05, 0.25, 0.5, 0.75, 0.95, 0.995).
credit: Argoverse 2 (Wilson et al. 2021), UCY (Lerner et al. 2007), KITTI (Geiger
  et al. 2013) and NGSIM Lankershim and Peachtree (US DOT FHWA, through CommonRoad)
vehicle:
  runs: 72
  cruise_mps: [1.53, 2.6, 4.2, 5.35, 7.7, 11.51, 15.36]
  persistence_s: 0.38
  bands:
  - speed_mps: [0.0, 0.97]
    acceleration_mps2: [-2.05, -0.93, -0.02, 0.0, 0.06, 1.32, 2.52]
    swerve_rad: [-3.0, -1.55, -0.07, 0.01, 1.2, 3.14, 3.14]
  - speed_mps: [0.97, 3.31]
    acceleration_mps2: [-4.56, -1.9, -0.92, 0.2, 1.28, 2.71, 3.59]
    swerve_rad: [-0.38, -0.2, -0.04, 0.0, 0.03, 0.18, 0.3]
  - speed_mps: [3.31, 4.7]
    acceleration_mps2: [-4.17, -1.89, -0.4, 0.07, 0.7, 2.23, 3.37]
    swerve_rad: [-0.23, -0.09, -0.01, 0.01, 0.04, 0.17, 0.31]
  - speed_mps: [4.7, 7.47]
    acceleration_mps2: [-4.47, -1.79, -0.46, 0.29, 1.21, 2.73, 3.98]
    swerve_rad: [-0.46, -0.17, -0.02, -0.0, 0.01, 0.05, 0.22]
  - speed_mps: [7.47, 15.55]
    acceleration_mps2: [-2.09, -0.96, -0.0, 0.29, 1.19, 2.32, 3.27]
    swerve_rad: [-0.12, -0.03, -0.01, 0.0, 0.01, 0.04, 0.07]
cyclist:
  runs: 5
  cruise_mps: [2.56, 2.93, 4.55, 4.77, 5.31, 5.57, 5.63]
  persistence_s: 0.27
  bands:
  - speed_mps: [1.11, 3.79]
    acceleration_mps2: [-0.89, -0.87, -0.73, -0.4, 0.2, 0.63, 0.84]
    swerve_rad: [-0.2, -0.18, -0.05, 0.01, 0.03, 0.08, 0.08]
  - speed_mps: [3.79, 4.22]
    acceleration_mps2: [-0.58, -0.47, -0.07, 0.06, 0.14, 0.18, 0.27]
    swerve_rad: [-0.12, -0.11, -0.03, 0.05, 0.12, 0.15, 0.15]
  - speed_mps: [4.22, 4.7]
    acceleration_mps2: [-0.89, -0.67, -0.33, 0.0, 0.27, 0.51, 1.1]
    swerve_rad: [-0.05, -0.04, -0.02, -0.0, 0.02, 0.04, 0.14]
  - speed_mps: [4.7, 5.28]
    acceleration_mps2: [-0.67, -0.62, -0.18, 0.16, 0.36, 0.63, 0.8]
    swerve_rad: [-0.1, -0.1, -0.02, -0.0, 0.01, 0.03, 0.04]
  - speed_mps: [5.28, 5.96]
    acceleration_mps2: [-0.55, -0.31, 0.03, 0.13, 0.17, 0.42, 0.63]
    swerve_rad: [-0.1, -0.09, -0.03, -0.01, 0.01, 0.04, 0.04]
pedestrian:
  runs: 366
  cruise_mps: [0.01, 0.92, 1.19, 1.32, 1.49, 1.84, 2.16]
  persistence_s: 0.41
  bands:
  - speed_mps: [0.0, 0.07]
    acceleration_mps2: [-0.11, -0.0, -0.0, 0.0, 0.0, 0.0, 0.11]
    swerve_rad: [-3.04, -0.78, -0.0, 0.0, 0.0, 0.33, 2.14]
  - speed_mps: [0.07, 0.99]
    acceleration_mps2: [-0.67, -0.31, -0.08, -0.0, 0.06, 0.34, 0.8]
    swerve_rad: [-1.34, -0.3, -0.09, 0.01, 0.09, 0.38, 1.24]
  - speed_mps: [0.99, 1.19]
    acceleration_mps2: [-0.42, -0.18, -0.05, -0.0, 0.04, 0.17, 0.51]
    swerve_rad: [-0.3, -0.15, -0.05, 0.0, 0.05, 0.17, 0.35]
  - speed_mps: [1.19, 1.35]
    acceleration_mps2: [-0.38, -0.15, -0.04, -0.0, 0.04, 0.14, 0.42]
    swerve_rad: [-0.25, -0.14, -0.05, -0.0, 0.04, 0.14, 0.32]
  - speed_mps: [1.35, 2.01]
    acceleration_mps2: [-0.47, -0.17, -0.05, -0.01, 0.03, 0.14, 0.41]
    swerve_rad: [-0.23, -0.13, -0.05, -0.0, 0.04, 0.13, 0.23]
