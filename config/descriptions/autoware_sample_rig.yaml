# The default rig of the Autoware profiles: sample_sensor_kit of autowarefoundation/autoware_launch
# (Apache-2.0), with each mount composed into base_link. These are the three LiDARs that the kit
# concatenates, with the range and field of view that it sets in their drivers.
lidars:
  - name: top
    frame_id: velodyne_top
    mount: {xyz: [0.901, 0.0, 2.0661], rpy_deg: [0.86, 0.054, 88.156]}
    model: vls128
  - name: left
    frame_id: velodyne_left
    mount: {xyz: [0.9164, 0.5877, 1.7225], rpy_deg: [-0.011, 40.728, 88.896]}
    model: {base: vlp16, max_range_m: 5, field_of_view_deg: [-60, 60]}
  - name: right
    frame_id: velodyne_right
    mount: {xyz: [0.8746, -0.5879, 1.7237], rpy_deg: [-1.704, 40.609, -93.349]}
    model: {base: vlp16, max_range_m: 5, field_of_view_deg: [-60, 60]}
cameras:
  - name: camera0
    frame_id: camera0/camera_optical_link
    mount: {xyz: [1.0236, 0.559, 1.7209], rpy_deg: [-0.684, 18.535, 57.451]}
    lens: {width: 800, height: 400, fov_deg: 74.485}
  - name: camera1
    frame_id: camera1/camera_optical_link
    mount: {xyz: [0.7681, -0.5593, 1.7252], rpy_deg: [-2.171, 17.836, -123.781]}
    lens: {width: 800, height: 400, fov_deg: 74.485}
  - name: camera2
    frame_id: camera2/camera_optical_link
    mount: {xyz: [0.9826, -0.5671, 1.722], rpy_deg: [-0.817, 19.578, -61.944]}
    lens: {width: 800, height: 400, fov_deg: 74.485}
  - name: camera3
    frame_id: camera3/camera_optical_link
    mount: {xyz: [0.8091, 0.5668, 1.7241], rpy_deg: [0.814, 18.239, 118.172]}
    lens: {width: 800, height: 400, fov_deg: 74.485}
  - name: camera4
    frame_id: camera4/camera_optical_link
    mount: {xyz: [0.9727, -0.0027, 1.9464], rpy_deg: [-0.062, -0.86, -2.37]}
    lens: {width: 800, height: 400, fov_deg: 74.485}
  - name: camera5
    frame_id: camera5/camera_optical_link
    mount: {xyz: [0.8257, 0.0027, 1.9486], rpy_deg: [0.072, -1.431, 176.963]}
    lens: {width: 800, height: 400, fov_deg: 74.485}
