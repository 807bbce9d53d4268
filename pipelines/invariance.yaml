# Train on plain images and test on changed ones. The operator families and C2 meet the same
# splits, changes and classifier. For your own images: --data demo=PATH, or edit `images`.
title: Tolerance of shift, scale, rotation, contrast, blur and noise, by operator family and C2
seed: 0
sweeps:
  shift:
    <<: &comparison
      experiment: categorization
      images: demo
      params:
        height_px: null
        train_images: 5
        classifier: nearest
        bank_size: 400
        patches: 400
      zip:
        representation:
          features: [bank, bank, bank, bank, c2]
          separation: [0, 3, 6, 9, 0]  # C2 does not read it
    grid:
      shift_px: [0, 2, 4, 8, 16]
      split: &splits {range: 3}
  scale:
    <<: *comparison
    grid: {scale: [0.6, 0.8, 1, 1.25, 1.6], split: *splits}
  rotation:
    <<: *comparison
    grid: {rotation_deg: [0, 10, 20, 40], split: *splits}
  contrast:
    <<: *comparison
    grid: {contrast: [0.1, 0.25, 0.5, 1], split: *splits}
  blur:
    <<: *comparison
    grid: {blur_px: [0, 1, 2, 4], split: *splits}
  noise:
    <<: *comparison
    grid: {noise: [0, 10, 20, 40], split: *splits}
