# Banks of operators that are chosen on half of the people, and tested on the other half.
#
#   sweep run learned-banks --data yale-b=CroppedYale   without that copy, ORL alone
#   sweep report learned-banks.zarr
#
# The settings of the two tuned sweeps were chosen on the people of learned-banks-validation.
title: Learned banks of two-lobe operators
seed: 0

sweeps:
  orl:
    description: Three ways to take a bank from one pool, and two baselines, by Euclidean distance
    experiment: filter_banks
    images: orl
    params: &orl {learn_identities: 20, lobe_norm: unit}
    zip: &arms
      arm:
        code: [bank, bank, bank, pixels, eigenfaces]
        selection: [random, top, forward, random, random]
    grid: &sizes
      bank_size: [10, 20, 50, 100]
      split: {range: 10}

  orl_tuned:
    description: With L1 distance, and learning on mirror images too
    experiment: filter_banks
    images: orl
    params: {<<: *orl, distance: l1, learn_mirrored: true}
    zip: *arms
    grid: *sizes

  yale:
    description: Under changing light, with the lobes compared by contrast
    experiment: filter_banks
    images: yale-b
    optional: true
    params: &yale
      height_px: 96
      train_condition: frontal
      learn_identities: 19
      lobe_norm: unit
      comparison: contrast
    zip: *arms
    grid: *sizes

  yale_tuned:
    description: The same with L1 distance
    experiment: filter_banks
    images: yale-b
    optional: true
    params: {<<: *yale, distance: l1}
    zip: *arms
    grid: *sizes
