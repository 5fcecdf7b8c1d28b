# The collision weight of eq. 7 against the regularisation weight of eq. 4, scored on the avatars before the cut.
grid:
  weights.collision: [0, 0.5, 2]
  weights.body: [0.005, 0.05, 0.5]
base:
  instances: avatar
  masks: false
