# The default profile. docs/profiles.md lists every key and all that a topic can carry.
map_frame: map
base_frame: base_link
camera_frame: "{name}"
lidar_frame: "{name}"
clock_hz: 50

topics:
  - {carries: image, topic: "/aads/{name}/image_raw", encoding: rgb8}
  - {carries: compressed_image, topic: "/aads/{name}/image_raw/compressed", record: false}
  - {carries: camera_info, topic: "/aads/{name}/camera_info"}
  - {carries: depth, topic: "/aads/{name}/depth", record: false}
  - {carries: semantic, topic: "/aads/{name}/semantic", record: false}
  - {carries: instance, topic: "/aads/{name}/instance", record: false}
  - {carries: boxes_2d, topic: "/aads/{name}/boxes_2d", record: false}
  - {carries: boxes_3d, topic: "/aads/{name}/boxes_3d", record: false}
  - {carries: points, topic: "/aads/{name}/points", layout: aads}
  - {carries: points, topic: "/aads/{name}/labelled_points", layout: labelled, record: false}

  - {carries: objects, topic: /aads/tracks}
  - {carries: signals, topic: /aads/signals}
  - {carries: markers, topic: /aads/markers}
  - {carries: lanes, topic: /aads/lanes, depth: 1}
  - {carries: events, topic: /aads/events, depth: 100}
  - {carries: diagnostics, topic: /diagnostics, depth: 10}
  - {carries: clock, topic: /clock, depth: 100}
  - {carries: state, topic: /aads/state, depth: 200}
  - {carries: ego_state, topic: /aads/ego/state, depth: 200, record: false}

  - {carries: tf, topic: /tf, depth: 100}
  - {carries: tf_static, topic: /tf_static, depth: 1}
  - {carries: odometry, topic: /aads/ego/odometry, depth: 100}
  - {carries: imu, topic: /aads/ego/imu, depth: 100}
  - {carries: gnss_fix, topic: /aads/ego/gnss}
  - {carries: wheel_odometry, topic: /aads/ego/wheel_odometry, depth: 100}

  # Read with --ego external.
  - {carries: odometry_input, topic: /aads/ego/odometry}
  - {carries: pose_input, topic: /aads/ego/pose}
  - {carries: pose_with_covariance_input, topic: /aads/ego/pose_with_covariance}

  # Read with --ego vehicle.
  - {carries: twist_command, topic: /aads/ego/cmd_vel}
  - {carries: twist_stamped_command, topic: /aads/ego/cmd_vel_stamped}
  - {carries: ackermann_stamped_command, topic: /aads/ego/ackermann_cmd}
  - {carries: initial_pose, topic: /initialpose}
