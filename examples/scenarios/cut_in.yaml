# A slower car in the lane to the left cuts in ahead of the ego. Needs about 200 m of street.
ego:
  goal: {along_m: 190}
  timeout_s: 90
agents:
  - name: car
    start: {along_m: 60, left_m: 3.3}
    actions:
      - name: pulls away
        when: {ego_within_m: 35, ego_faster_mps: 2.0}
        speed_of_ego: 0.5
      - name: cuts in
        when: {ego_within_s: 3.5}
        left_m: 0.0
        over_s: 2.5
      - name: speeds up
        when: {after_s: 7.0}
        speed_mps: 12.0
        acceleration_mps2: 2.0
