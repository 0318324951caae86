# For an Autoware that is launched without sensing and localisation: the exact pose replaces
# localisation, and the LiDARs go straight to perception as one motion-compensated cloud.
extends: autoware
publish_ego_tf: true
deskew: true
# Autoware's diagnostic graph refuses autonomous mode without these.
replaced_diagnostics:
  - "ndt_scan_matcher: scan_matching_status"
  - "localization_error_monitor: ellipse_error_status"
  - "localization: ekf_localizer"

topics:
  - {carries: points, topic: /sensing/lidar/concatenated/pointcloud, layout: XYZIRC,
     in_base_frame: true, concatenate: true}
  - {carries: odometry, topic: /localization/kinematic_state, depth: 100}
  - {carries: acceleration, topic: /localization/acceleration, depth: 100}
  - {carries: pose, topic: /localization/pose_twist_fusion_filter/pose, depth: 100}
  - {carries: localization_state, topic: /localization/initialization_state, depth: 1}
