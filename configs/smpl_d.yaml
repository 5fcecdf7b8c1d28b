# The baseline of the paper's section 7.2: the bare body with free displacements, and no avatar.
instances: avatar
avatar:
  steps: 0
solo_avatar:
  steps: 0
weights:
  smoothness: 0.05
  skin_prior: 1
  skin_persistence: 0.97
  learning: 0
