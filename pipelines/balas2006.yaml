# Balas & Sinha 2006, "Receptive field structures for recognition", Neural Computation 18.
#
#   sweep run balas2006                       everything; ORL and COIL-100 download once
#   sweep run balas2006 --only faces          one sweep
#   sweep run balas2006 --only faces --set faces.images=my_faces/
#   sweep report balas2006.zarr               the figures, and the table of claims
#
# Repeated draws and the permutation threshold are in the pipeline balas2006-resampling.
title: Receptive field structures for recognition (Balas & Sinha 2006)
paper: balas2006
seed: 0

sweeps:
  search:
    description: "Figures 2 and 3: A′ of every pair of boxes, and of every single box"
    experiment: operator_search
    images: orl
    params:
      # The paper does not say which 21 people it drew. The other 19 are held out.
      # On your own images, give a number to draw: --set search.params.identities=12
      identities: [s1, s2, s3, s4, s5, s6, s7, s8, s9, s10, s11,
                   s12, s13, s14, s15, s16, s17, s18, s19, s20, s21]
      images_per_identity: 5
      grid_shape: [11, 9]
    grid:
      rectified: [true, false]  # with `search: all`, one pass serves both

  faces:
    description: "Figure 7, left: face recognition from banks of 50 operators, and their kurtosis"
    experiment: filter_banks
    images: orl
    grid: &families
      separation: [0, 3, 6, 9]    # centre-surround, local, and two nonlocal families
      sigma: [2, 4]
      lobe_norm: [printed, unit]  # the paper's equation 3.2, and lobes that cancel on flat grey
      bank: {range: 20}

  objects:
    description: "Figure 7, right: object recognition from banks of 50 operators"
    experiment: filter_banks
    images: coil-100
    params: {probes_per_identity: 9}  # the gallery is 0°; the probes are 5° to 45°
    grid: *families

  # Baselines for Figure 7.
  faces_pixels:
    description: Nearest neighbour on pixels, whole and in blocks, and on eigenfaces
    experiment: filter_banks
    images: orl
    params: {code: pixels}
    zip: &pixel_codes
      baseline:
        block_px: [1, 8, 1]
        components: [null, null, 50]  # at most one fewer than the gallery has images

  objects_pixels:
    description: Nearest neighbour on pixels, whole and in blocks, and on eigenimages
    experiment: filter_banks
    images: coil-100
    params: {code: pixels, probes_per_identity: 9}
    zip: *pixel_codes

  faces_single_lobe:
    description: The centre of the centre-surround operator, with no surround
    experiment: filter_banks
    images: orl
    params: {separation: 0, single_lobe: true}
    grid: &scales
      sigma: [2, 4]
      bank: {range: 20}

  objects_single_lobe:
    description: The centre of the centre-surround operator, with no surround
    experiment: filter_banks
    images: coil-100
    params: {separation: 0, single_lobe: true, probes_per_identity: 9}
    grid: *scales

  # Two questions that the paper's conclusion leaves open.
  faces_pca:
    description: PCA over operator responses in place of pixels
    experiment: filter_banks
    images: orl
    params: {sigma: 4}
    grid:
      components: [5, 10, 20, null]  # null compares the responses as they are
      separation: [0, 3, 6, 9]
      bank: {range: 20}

  faces_lobes:
    description: Nonlocal operators with unequal or elongated lobes
    experiment: filter_banks
    images: orl
    params: {separation: 6, sigma: 4}
    grid:
      elongation: [0.25, 1, 4]  # along the operator's axis, round, and across it
      lobe_ratio: [1, 2]
      bank: {range: 20}

  # Neither set of faces has a download. Give a folder with an images.csv of path,label,condition,
  # as in --data stirling=PATH; without one, that sweep is skipped.
  stability:
    description: "Figure 8 and Table 1: stability and variability on the paper's Stirling faces"
    experiment: stability
    images: stirling
    optional: true
    params: &portraits {reference: neutral, crop_px: 256}
    grid: &stability_families
      separation: [0, 3, 6, 9]
      sigma: [4, 8, 16]
      gain: [grey, printed]  # scales the variance; correlations do not depend on it
      bank: {range: 10}

  stability_london:
    description: "Figure 8 and Table 1 on the London faces, which have no speech condition"
    experiment: stability
    images: london-faces
    optional: true
    params: *portraits
    grid: *stability_families
