# What each sample store was made from, by the release that introduced its format.
sweeps:
  banks:
    experiment: filter_banks
    images: demo
    params: {height_px: 8, sigma: 1}
    grid:
      separation: [0, 3]
      lobe_norm: [printed, unit]
  maps:
    experiment: features
    images: demo-background
    params: {height_px: 12, patches: 2, dictionary_images: demo-background, dictionary_height_px: 12}
    grid:
      patch_sizes: [[2], [1, 2]]
