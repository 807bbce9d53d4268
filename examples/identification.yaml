# Six models on Balas & Sinha's task: name the person, given one gallery image of each.
# It needs scikit-image. From this folder, with your copy of the cropped Extended Yale B:
#
#   sweep run identification.yaml --data yale-b=CroppedYale
#   sweep compare identification.zarr faces --between features
title: Identification from one gallery image
sweeps:
  faces:
    experiment: identification
    zip:
      set:
        images: [orl, yale-b]
        height_px: [112, 96]
        train_condition: [null, frontal]  # the gallery: the first image, or the frontally lit one
    grid:
      features: [pixels, bank, c1, c2, hmax_edges, hog.py]
