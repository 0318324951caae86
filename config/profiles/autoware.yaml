# Stands in for the drivers and the vehicle interface of Autoware's sample sensor kit.
# Autoware keeps its own preprocessing, localisation and perception, and owns all transforms.
extends: aads
without: [objects, signals, twist_command, twist_stamped_command, ackermann_stamped_command,
          pose_input, pose_with_covariance_input, boxes_2d, boxes_3d]

camera_names: [camera0, camera1, camera2, camera3, camera4, camera5, camera6, camera7]
camera_frame: "{name}/camera_optical_link"
lidar_names: [top, left, right, rear]
lidar_frame: "velodyne_{name}"
imu_frame: tamagawa/imu_link
gnss_frame: gnss_link
publish_ego_tf: false
publish_sensor_tf: false
rig: ../descriptions/autoware_sample_rig.yaml
vehicle: ../descriptions/autoware_sample_vehicle.yaml
control_mode_service: /control/control_mode_request
clock_hz: 100

topics:
  - {carries: image, topic: "/sensing/camera/{name}/image_rect_color", encoding: bgr8,
     record: false}
  - {carries: compressed_image, topic: "/sensing/camera/{name}/image_rect_color/compressed",
     record: false}
  - {carries: camera_info, topic: "/sensing/camera/{name}/camera_info"}
  - {carries: points, topic: "/sensing/lidar/{name}/pointcloud_raw_ex", layout: XYZIRCAEDT}
  - {carries: points, topic: "/sensing/lidar/{name}/pointcloud_raw", layout: XYZIRC, record: false}
  - {carries: imu, topic: /sensing/imu/tamagawa/imu_raw, depth: 100}
  - {carries: gnss_pose, topic: /sensing/gnss/pose_with_covariance}

  - {carries: velocity_report, topic: /vehicle/status/velocity_status, depth: 100}
  - {carries: steering_report, topic: /vehicle/status/steering_status, depth: 100}
  - {carries: gear_report, topic: /vehicle/status/gear_status, depth: 100}
  - {carries: control_mode_report, topic: /vehicle/status/control_mode, depth: 100}
  - {carries: turn_indicators_report, topic: /vehicle/status/turn_indicators_status, depth: 100}
  - {carries: hazard_lights_report, topic: /vehicle/status/hazard_lights_status, depth: 100}
  - {carries: control_command, topic: /control/command/control_cmd}
  - {carries: gear_command, topic: /control/command/gear_cmd}
  - {carries: turn_indicators_command, topic: /control/command/turn_indicators_cmd}
  - {carries: hazard_lights_command, topic: /control/command/hazard_lights_cmd}
  - {carries: odometry_input, topic: /localization/kinematic_state}

  # Not /perception/object_recognition/tracking/objects, which Autoware's tracker publishes.
  - {carries: tracked_objects, topic: /aads/ground_truth/tracked_objects}
  - {carries: traffic_light_groups,
     topic: /perception/traffic_light_recognition/external/traffic_signals}
