# For an Autoware on a geo-referenced map: its gnss_poser projects the receiver's messages.
# That map's frame is not the scene's, so ground truth is in the frame `scene`.
extends: autoware
without: [gnss_pose, initial_pose, odometry_input]
map_frame: scene

topics:
  - {carries: gnss_fix, topic: /sensing/gnss/ublox/nav_sat_fix}
  - {carries: gnss_orientation, topic: /autoware_orientation}
