# A pedestrian steps out from behind a parked van and stands in the ego's lane.
# Positions are relative to the recorded path, so this runs on any scene of about 18 m or more.
ego:
  goal: {origin: end}
  timeout_s: 120
slide_m: -12  # both may start up to 12 m earlier, where the kerbside is free
agents:
  - name: parked van
    category: van
    start: {origin: end, along_m: -6.0, left_m: -2.7}
  - name: pedestrian
    category: pedestrian
    start: {origin: end, along_m: -2.5, left_m: -2.7, yaw_deg: 90}
    actions:
      - name: steps out
        when: {ego_within_s: 3.5, ego_faster_mps: 0.5}
        left_m: 0.0
        over_s: 1.6
      - name: turns back
        when: {after_s: 7.0}
        left_m: -2.7
        over_s: 2.0
