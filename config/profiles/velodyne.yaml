# The first LiDAR as the ROS 2 Velodyne driver publishes it with its default settings: organized,
# stamped at the end of the sweep, with negative point times and intensity from 0 to 255.
extends: aads
lidar_names: [velodyne]

topics:
  - {carries: points, topic: /velodyne_points, layout: velodyne, stamp: end,
     organized: true, depth: 10}
