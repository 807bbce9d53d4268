# What choosing HMAX's settings buys, on macaque V4 (Cowley et al. 2023). The named set `v4` is
# one recording: --data v4=FOLDER, which holds `images` and `responses.npy`.
models:
  broad: {features: c1, orientations: 8, sigma_ratio: 0.5, aspect: 0.6, pool_scale: 2, power: 0.5}
  energy:
    features: hmax
    dictionary: universal
    colour: true
    image_sizes_px: [112]
    phase: quadrature
    c1_pooling: mean
    power: 0.5
    patches: 250
    components: 48
    whitening: 0.7
    threshold: 0.25
    c2_pooling: soft
    regions: 4
  signed:
    features: energy
    image_sizes_px: [112, 56]
    phase: odd
    signed: true
    orientations: 4
    sigma_px: 0.7
    aspect: 1
  broad_energy: {combine: [broad, energy]}
  broad_signed: {combine: [broad, signed]}
  all_three: {combine: [broad, energy, signed]}
sweeps:
  default:
    <<: &v4 {experiment: encoding, images: v4}
    params: {target: v4/responses.npy, features: c1}
    grid: {split: all}
  selected:
    <<: *v4
    params: {target: v4/responses.npy, height_px: null, baselines: []}
    grid:
      features: [broad, energy, signed, broad_energy, broad_signed, all_three]
      split: all
    select: {over: [features]}
  network:
    <<: *v4
    params: {target: v4/responses.npy, height_px: null, baselines: [], features: resnet.py, cells: 4}
    grid: {side_px: [112, 224], layer: [stage2, stage3], split: all}
    select: {over: [side_px, layer]}
