# A quicker, coarser look at a clip.
cut_cell: 0.012
avatar:
  frames: 4
  samples: 65536
  batch: 4096
  steps: 120
tracking:
  vertices: 16384
  shape_samples: 4096
  rounds: 2
