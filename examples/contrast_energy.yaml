title: Recognition from pooled edge energy
sweeps:
  energy:
    experiment: contrast_energy.py
    images: demo
    grid:
      edge_px: [0.5, 1, 2]
      pool_px: [1, 2, 4, 8, 16]
