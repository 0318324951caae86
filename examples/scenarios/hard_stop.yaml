# The car ahead brakes hard, waits, and drives on. Needs about 120 m of street.
ego:
  goal: {along_m: 110}
  timeout_s: 90
agents:
  - name: car
    start: {along_m: 25}
    actions:
      - name: pulls away
        when: {ego_faster_mps: 1.0}
        speed_mps: 8.0
      - name: brakes
        when: {ego_past_m: 45}
        speed_mps: 0.0
        acceleration_mps2: 7.0
      - name: drives on
        when: {after_s: 7.0}
        speed_mps: 12.0
        acceleration_mps2: 2.0
