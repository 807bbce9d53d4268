# How the settings of the pipeline `regional` were chosen. Of the first 15 training images of each
# class in split 0, it trains on 9 and scores on 6. No test image of that split is looked at.
title: Settings for regional C2, on a validation split of Caltech-101's training images
seed: 0
sweeps:
  validation:
    experiment: categorization
    images: caltech-101
    params:
      train_images: 15
      validation_images: 6
      pooling: regional
      classifier: ridge
      patches: 300
      patch_bands: [0, 1, 2, 3, 4, 5, 6, 7]
    grid:
      semisaturation: [null, 0.02, 0.05, 0.15]
      patch_sizes: [[2, 4, 8], [4, 8, 12], [8, 12, 16]]
      response: [distance, distance_sq]
      alpha: [0.03, 0.1, 0.3, 1]
