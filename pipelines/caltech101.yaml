# Features of every Caltech-101 image, and the 102-class task on them. C2 is computed once.
title: C1, C2 with 10,000 patches, and a 102-class SVM on Caltech-101
seed: 0
sweeps:
  features:
    experiment: features
    images: caltech-101
    params:
      layers: [c1, c2]  # add s1 to keep those maps too, at 7 MB an image
      dictionary_images: photographs  # any natural images that are not in the set
      patches: 10000

  classes:
    experiment: categorization
    images: caltech-101
    params:
      dictionary: universal
      dictionary_images: photographs
      patches: 10000
    grid:
      train_images: [15, 30]
      split: {range: 3}
