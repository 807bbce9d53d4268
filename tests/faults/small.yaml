# The demo's workloads, cut down to a few seconds: imports, shared blocks, packs and mosaics.
sweeps:
  banks:
    experiment: filter_banks
    images: demo
    params: {bank_size: 20}
    grid: {separation: [0, 6], bank: {range: 8}}
  features:
    experiment: features
    images: demo
    params:
      layers: [c1, c2]
      height_px: null
      dictionary_images: demo-background
      dictionary_height_px: null
      patches: 200
  classes:
    experiment: categorization
    images: demo
    params:
      height_px: null
      dictionary: universal
      dictionary_images: demo-background
      dictionary_height_px: null
      patches: 200
      train_images: 3
    grid: {split: {range: 3}}
