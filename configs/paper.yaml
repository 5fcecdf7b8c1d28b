# The paper's method with SNARF's avatar, and none of our additions. Training takes days on a CPU.
# The paper does not state its loss weights or step counts, so those are ours.
instances: avatar
return_passes: false
avatar: &snarf
  network: snarf
  alignment: false
  frames: 8
  samples: 1800000
  batch: 18000
  steps: 100000
solo_avatar:
  <<: *snarf
  frames: 24
  samples: 5400000
tracking:
  pose_optimiser: adam
  refine: network
  approach_steps: 0
  pose_steps: 40
  restarts: 0
  reseat_hands: false
weights:
  model_to_scan: 0
  penetration: 0
  normals: 0
  detail: 1
  inertia: 0
  momentum: 0
  web: 0
