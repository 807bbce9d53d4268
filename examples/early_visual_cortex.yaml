# What choosing C1's settings buys, on early visual cortex (Cichy et al., Algonauts 2019). The named
# set `cichy` is --data cichy=FOLDER, which holds the 92 `images` and `cichy_evc.npy`.
sweeps:
  default:
    <<: &cortex
      experiment: rsa
      images: cichy
      params: {target: cichy/cichy_evc.npy, features: c1}
    grid: {split: {range: 10}}
  selected:
    <<: *cortex
    grid: {power: [0.1, 0.25, 0.5, 1], split: {range: 10}}
    sample:
      trial:
        n: 25
        orientations: {integers: [2, 6]}
        sigma_ratio: {uniform: [0.3, 1]}
        aspect: {uniform: [0.3, 1]}
        pool_scale: {uniform: [0.5, 3]}
    select: {over: [power, trial]}
