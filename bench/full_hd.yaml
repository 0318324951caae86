# For `realtime.py --rig`: one 1920x1080 camera and a 64-beam LiDAR, mounted as KITTI's are.
cameras:
  - name: front
    mount: {xyz: [1.08, -0.26, 1.65]}
    lens: {width: 1920, height: 1080, fov_deg: 80}
lidars:
  - name: top
    mount: {xyz: [0.81, -0.32, 1.73]}
    model: hdl64e
