# The topics of CARLA's ROS bridge, for the role name ego_vehicle.
extends: aads
without: [twist_command, twist_stamped_command, ackermann_stamped_command]

base_frame: ego_vehicle
base_origin: centre
camera_names: [rgb_front]
camera_frame: "ego_vehicle/{name}"
lidar_names: [lidar]
lidar_frame: "ego_vehicle/{name}"
imu_frame: ego_vehicle/imu
gnss_frame: ego_vehicle/gnss

topics:
  - {carries: image, topic: "/carla/ego_vehicle/{name}/image", encoding: bgra8, depth: 10}
  - {carries: compressed_image, topic: "/carla/ego_vehicle/{name}/image/compressed", record: false}
  - {carries: camera_info, topic: "/carla/ego_vehicle/{name}/camera_info", depth: 10}
  - {carries: points, topic: "/carla/ego_vehicle/{name}", layout: carla, stamp: end, depth: 10}
  - {carries: objects, topic: /carla/ego_vehicle/objects, vehicle_origin: floor, depth: 10}
  - {carries: odometry, topic: /carla/ego_vehicle/odometry, depth: 100}
  - {carries: speed, topic: /carla/ego_vehicle/speedometer, depth: 100}
  - {carries: imu, topic: /carla/ego_vehicle/imu, depth: 100}
  - {carries: gnss_fix, topic: /carla/ego_vehicle/gnss, depth: 10}
  - {carries: throttle_twist_command, topic: /carla/ego_vehicle/twist}
  - {carries: ackermann_command, topic: /carla/ego_vehicle/ackermann_cmd}
