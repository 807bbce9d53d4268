# All three workloads in under a minute, on images cut from photographs that are already installed.
title: A one-minute tour, with nothing to download
seed: 0
sweeps:
  search:
    description: Which of 4,408,965 two-box operators best tells same from different?
    experiment: operator_search
    images: demo
    params: {identities: 16}
    grid:
      rectified: [true, false]

  banks:
    description: Recognition from 50 random operators, by how far apart their lobes lie.
    experiment: filter_banks
    images: demo
    params: {bank_size: 50}
    grid:
      separation: [0, 3, 6, 9]  # in σ; 0 is centre-surround
      sigma: [2, 4]
      bank: {range: 20}

  features:
    description: HMAX from S1 to C2, with a dictionary cut from other parts of the photographs.
    experiment: features
    images: demo
    params:
      layers: [s1, c1, c2]
      keep_dictionary: true
      height_px: null  # leave the images as they are
      dictionary_images: demo-background
      dictionary_height_px: null
      patches: 10000

  classes:
    description: A linear SVM on the same C2 features, which are computed only once.
    experiment: categorization
    images: demo
    params:
      height_px: null
      dictionary: universal
      dictionary_images: demo-background
      dictionary_height_px: null
      patches: 10000
    grid:
      train_images: [1, 3, 5]
      split: {range: 5}
