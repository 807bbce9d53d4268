# What each option adds to a learned bank, one after another. It uses only the training people of
# split 0 of the pipeline learned-banks: 12 of them learn, and the others are scored.
title: Settings for learned banks, on the training people of one split
seed: 0

sweeps:
  orl:
    experiment: filter_banks
    images: orl
    params:
      classes: [s1, s4, s6, s10, s13, s14, s15, s17, s22, s23,
                s24, s25, s26, s29, s30, s31, s32, s33, s38, s39]
      learn_identities: 12
      lobe_norm: unit
    zip:
      step:
        selection: [random, forward, forward, forward, forward, forward]
        distance: [l2, l2, l1, l1, l1, l1]
        learn_mirrored: [false, false, false, true, true, true]
        pool_sigmas: [&usual [1, 2, 4, 8], *usual, *usual, *usual, &broad [4, 8, 16], *broad]
        pool_separations: [&apart [1, 3, 6, 9], *apart, *apart, *apart, [1, 3, 6], [1, 3, 6]]
        pool_orders: [[0], [0], [0], [0], [0], [0, 1]]
        pool_elongations: [[1], [1], [1], [1], [1], [1, 4]]
    grid: &splits
      split: {range: 6}

  yale:
    experiment: filter_banks
    images: yale-b
    optional: true
    params:
      classes: [yaleB01, yaleB04, yaleB06, yaleB10, yaleB12, yaleB13, yaleB16, yaleB18, yaleB23,
                yaleB24, yaleB25, yaleB26, yaleB29, yaleB30, yaleB31, yaleB32, yaleB33, yaleB37,
                yaleB38]
      learn_identities: 12
      lobe_norm: unit
      height_px: 96
      train_condition: frontal
      comparison: contrast
    zip:
      step:
        selection: [random, forward, forward, forward, forward, forward]
        distance: [l2, l2, l1, l1, l1, l1]
        pool_sigmas: [*usual, *usual, *usual, &fine [0.7, 1, 1.5], *fine, *fine]
        pool_separations: [*apart, *apart, *apart, &wide [2, 4, 8, 16], *wide, *wide]
        pool_orders: [[0], [0], [0], [0], [0, 1, 2], [0, 1, 2]]
        pool_size: [10000, 10000, 10000, 10000, 10000, 40000]
    grid: *splits
