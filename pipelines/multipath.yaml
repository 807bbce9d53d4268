# Beyond Serre et al. (2004): four unlike HMAX paths and ridge regression, on the 102 classes.
# The settings are the choice of `multipath-selection`, made on the reserve, which no split tests.
title: Four HMAX paths combined, on Caltech-101
seed: 0
sweeps:
  standard:
    description: The published protocol, with a dictionary from each split's training images.
    experiment: categorization
    images: caltech-101
    params:
      features: hmax_multipath
      dictionary: specific
      reserve: 15
      classifier: ridge
      alpha: 0.1
      train_images: 30
      test_images: 50
    grid:
      split: {range: 3}

  multipath:
    experiment: categorization
    images: caltech-101
    params:
      features: hmax_multipath
      dictionary: reserve
      reserve: 15
      classifier: ridge
      alpha: 0.1
      test_images: 50
    grid: &splits
      train_images: [15, 30]
      split: {range: 5}

  pixels:
    experiment: categorization
    images: caltech-101
    params: {features: grey, reserve: 15, classifier: ridge, test_images: 50}
    grid: *splits
