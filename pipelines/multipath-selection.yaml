# How the model and classifier of the pipeline `multipath` were chosen, and what each option adds.
# All is by 3-fold cross-validation within the first 15 images of each class, which no split tests.
title: Choosing among HMAX paths, on a reserve of Caltech-101
seed: 0
models:
  grey_paths: {combine: [hmax_edges, hmax_signed, hmax_energy]}
  # The paths of `hmax_multipath` without the options that they share, which `options` then varies.
  edges: {features: hmax, phase: odd, sigma_px: 0.7, aspect: 1}
  signed: {features: hmax, phase: quadrature, signed: true, orientations: 6, sigma_px: 1}
  energy: {features: hmax, phase: quadrature, patch_size: 6}
  opponent:
    {features: hmax, phase: odd, sigma_px: 0.7, aspect: 1, signed: true, orientations: 4, colour: true}
  paths: {combine: [edges, signed, energy, opponent]}
sweeps:
  choice:
    experiment: categorization
    images: caltech-101
    params: {dictionary: reserve, classifier: ridge, train_images: 15, test_images: 50}
    grid:
      features: [hmax_edges, hmax_signed, hmax_energy, hmax_colour, grey_paths, hmax_multipath]
      kernel_gamma: [null, 0.1, 0.3]
      alpha: [0.01, 0.1]
    select: {over: [features, kernel_gamma, alpha], reserve: 15, folds: 3}

  options:
    description: Read `validation_accuracy`. To save time, only one image a class is left to test.
    experiment: categorization
    images: caltech-101
    params:
      images_per_class: 16
      train_images: 10
      features: paths
      dictionary: reserve
      classifier: ridge
      alpha: 0.1
    zip:
      # The first column is `hmax_multipath`, and each of the others changes an option in every path.
      option:
        edges.image_sizes_px: &large [&l [150, 106], [150], *l, *l, *l, *l, *l, *l, *l, *l, *l, *l, *l]
        signed.image_sizes_px: *large
        energy.image_sizes_px: &small [&s [120, 85], [120], *s, *s, *s, *s, *s, *s, *s, *s, *s, *s, *s]
        opponent.image_sizes_px: *small
        inhibition: [0.6, 0.6, 0, 0.6, 0.6, 0.6, 0.6, 0.6, 0.6, 0.6, 0.6, 0.6, 0.6]
        c1_pooling: [mean, mean, mean, max, mean, mean, mean, mean, mean, mean, mean, mean, mean]
        power: [0.5, 0.5, 0.5, 0.5, 1, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5]
        whitening: [0.7, 0.7, 0.7, 0.7, 0.7, 0, 0, 0, 0.7, 0.7, 0.7, 0.7, 0.7]
        components: [48, 48, 48, 48, 48, 48, null, null, 48, 48, 48, 48, 48]
        sparse: [false, false, false, false, false, false, false, true, false, false, false, false, false]
        kmeans_rounds: [4, 4, 4, 4, 4, 4, 4, 4, 0, 4, 4, 4, 4]
        threshold: [0.25, 0.25, 0.25, 0.25, 0.25, 0.25, 0.25, 0.25, 0.25, 0, 0.25, 0.25, 0.25]
        c2_pooling: [soft, soft, soft, soft, soft, soft, soft, soft, soft, soft, max, soft, soft]
        regions: [4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 1, 4]
        mirror: [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0.3]
    select: {over: [option], reserve: 15, folds: 3}
