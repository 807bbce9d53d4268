# The demo's workloads, cut down to a second: imports, shared blocks, packs, and C1 and C2 maps.
sweeps:
  banks:
    experiment: filter_banks
    images: demo
    params: {bank_size: 5}
    grid: {separation: [0, 6], bank: {range: 3}}
  features:
    experiment: features
    images: demo-background
    params:
      layers: [c1, c2]
      height_px: 48
      dictionary_images: demo-background
      dictionary_height_px: 40  # So that its C1 is kept as a group of intermediate maps.
      patch_sizes: [4]
      patches: 10
