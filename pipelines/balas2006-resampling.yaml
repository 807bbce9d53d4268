# How far the operator search of Balas & Sinha 2006 can be trusted: 139 more searches.
# Run it into the store of balas2006, and the report adds its figure and claims:
#
#   sweep run balas2006-resampling --store balas2006.zarr
#
# `all_scores: false` keeps each search's best 100 operators and a histogram, not 4.4 million scores.
title: Receptive field structures for recognition (Balas & Sinha 2006)
paper: balas2006
seed: 0

sweeps:
  search_draws:
    description: The search on 20 random draws of 21 people, each tested on the other 19
    experiment: operator_search
    images: orl
    params: {identities: 21, all_scores: false}
    grid:
      rectified: [true, false]
      draw: {range: 20}

  search_shuffles:
    description: The best rectified score when images carry no identity; shuffle 0 is the real labels
    experiment: operator_search
    images: orl
    params:
      identities: &people [s1, s2, s3, s4, s5, s6, s7, s8, s9, s10, s11,
                           s12, s13, s14, s15, s16, s17, s18, s19, s20, s21]
      rectified: true
      all_scores: false
    grid:
      shuffle: {range: 100}  # 99 permutations allow p = 0.01

  search_orderings:
    description: Unrectified scores when the same people are subtracted in other orders
    experiment: operator_search
    images: orl
    params: {identities: *people, rectified: false, all_scores: false}
    grid:
      ordering: {range: 20}
