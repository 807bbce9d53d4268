# A pipeline to edit. `sweep list` shows the experiments and image sets, and
# `sweep list filter_banks` an experiment's parameters.
title: A commented sweep to start from
seed: 0
sweeps:
  banks:                        # names the result
    experiment: filter_banks
    images: demo                # a named set, a folder or a CSV; paths are relative to this file
    params:                     # held fixed
      bank_size: 50
    grid:                       # any parameter may be an axis; axes become dimensions
      separation: [0, 3, 6, 9]
      sigma: [2, 4]
      bank: {range: 10}         # 0 to 9
    # zip:                      # parameters that move together, as one dimension
    #   lobes:
    #     lobe_ratio: [1, 2]
    #     elongation: [1, 3]
    # sample:                   # seeded random points, as one dimension
    #   trial:
    #     n: 20
    #     noise: {uniform: [0, 40]}
