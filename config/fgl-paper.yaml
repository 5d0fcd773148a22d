# Every table and figure of "Towards a Deep Network Architecture for Structured Smoothness"
# (Habeeb and Koyejo, ICLR 2020). Read docs/cluster.md first: it needs HCP credentials and a cluster.
#
#   snakemake --profile slurm --configfile config/fgl-paper.yaml
#
# Where the paper and its authors' code disagree, this follows the code, which produced the published
# numbers. All numbers under `published` are the paper's.

trees:
  hcp: # Figure 1
    hcp: {}
    mask: &mask
      url: https://cogspaces.github.io/assets/data/hcp_mask.nii.gz
      sha256: fbae45b7561f70af608ac8b9bdbfd833e47eddb0ee92ad7608764249ec9eda3d

studies:
  archi:
    neurovault: 4339
    <<: &fmri
      mask: *mask
      grid: mask
      tree: hcp
      levels: [1024, 256, 32]
      splits: 10
      test_size: 0.3
      map_models: [fgl3]
      models:
        - lr
        - {model: fnn, settings: {widths: [512, 256, 128]}}
        - conv
        - {model: coordconv, settings: {coordinates: all}}
        - {model: fgl1, settings: {widths: [10], <<: &code {init: code, weight_norm: node}}}
        - {model: fgl2, settings: {widths: [10, 64], <<: *code}}
        - {model: fgl3, settings: {widths: [32, 64, 128], <<: *code}}
        - {model: feature_grouping, sweep: {n_groupings: [10, 50, 100, 200]}}
        # The code's shallow networks are also narrower. These differ from fgl3 in depth alone.
        - {model: fgl1, name: fgl1_wide, settings: {widths: [32], <<: *code}}
        - {model: fgl2, name: fgl2_wide, settings: {widths: [32, 64], <<: *code}}
        # Figure 5
        - {model: fgl1, name: width, settings: *code, sweep: {widths: [[1], [2], [4], [8], [16]]}}
        # Not in the paper: the default decoders, on the same splits.
        - fgl
        - linear
    # Figure 4. The paper's axis calls these proportions of the subjects 0.1, 0.25, 0.5 and 0.7.
    train_fractions: &fractions [0.28, 0.385, 0.56, 0.7]
    curve_models: &curves [lr, fnn, conv, coordconv, fgl3]
    published:
      {lr: 0.8100, fnn: 0.8272, conv: 0.8423, coordconv: 0.8396,
       fgl1: 0.8578, fgl2: 0.8578, fgl3: 0.8707,
       feature_grouping_10: 0.7580, feature_grouping_50: 0.7681,
       feature_grouping_100: 0.7855, feature_grouping_200: 0.7348}

  brainomics:
    neurovault: 4341
    <<: *fmri
    train_fractions: *fractions
    curve_models: *curves
    published:
      {lr: 0.7442, fnn: 0.8147, conv: 0.9085, coordconv: 0.9064,
       fgl1: 0.8865, fgl2: 0.8987, fgl3: 0.9038}

  camcan:
    neurovault: 4342
    <<: *fmri
    train_fractions: *fractions
    curve_models: *curves
    published:
      {lr: 0.6329, fnn: 0.6152, conv: 0.6377, coordconv: 0.6307,
       fgl1: 0.6723, fgl2: 0.6746, fgl3: 0.6727,
       feature_grouping_10: 0.5900, feature_grouping_50: 0.5977,
       feature_grouping_100: 0.5966, feature_grouping_200: 0.5856}

  hcp:
    neurovault: 4337
    <<: *fmri
    published:
      {lr: 0.9170, fnn: 0.9216, conv: 0.9138, coordconv: 0.9152,
       fgl1: 0.9270, fgl2: 0.9267, fgl3: 0.9336}

  la5c:
    neurovault: 4343
    <<: *fmri
    published:
      {lr: 0.6112, fnn: 0.6086, conv: 0.6199, coordconv: 0.6204,
       fgl1: 0.6449, fgl2: 0.6457, fgl3: 0.6424,
       feature_grouping_10: 0.5309, feature_grouping_50: 0.5717,
       feature_grouping_100: 0.6054, feature_grouping_200: 0.5379}

  voronoi: # Figures 2 and 3, Table S1
    simulation: voronoi
    tree: true_groups
    splits: 10
    test_size: 0.2
    train_fractions: [0.01, 0.05, 0.1, 0.25, 0.5, 0.8]
    curve_models: [lr, conv, coordconv, fgl1]
    map_models: [fgl1]
    disagreement: [fgl1, conv]
    models:
      - {model: lr, settings: &adam {epochs: 25, milestones: []}}
      - model: conv
        settings: &conv {channels: [4, 32, 64, 128, 128, 128, 128], kernel_size: 2, <<: *adam}
      - {model: coordconv, settings: {coordinates: all, <<: *conv}}
      - {model: fgl1, settings: &fgl {widths: [4], init: code, weight_norm: false, <<: *adam}}
      # The paper does not specify the input of k-means, so two variants run. Pixel values
      # are independent and carry no grouping; class-mean profiles with position do.
      - {name: profiles_16, kmeans: {n_clusters: 16}, <<: &clustered {model: fgl1, settings: *fgl}}
      - {name: profiles_32, kmeans: {n_clusters: 32}, <<: *clustered}
      - {name: profiles_48, kmeans: {n_clusters: 48}, <<: *clustered}
      - {name: values_16, kmeans: {n_clusters: 16, features: values}, <<: *clustered}
      - {name: values_32, kmeans: {n_clusters: 32, features: values}, <<: *clustered}
      - {name: values_48, kmeans: {n_clusters: 48, features: values}, <<: *clustered}
    published:
      lr: {"0.01": 0.154, "0.05": 0.197, "0.1": 0.219, "0.25": 0.275, "0.5": 0.354, "0.8": 0.432}
      conv: {"0.01": 0.143, "0.05": 0.193, "0.1": 0.277, "0.25": 0.391, "0.5": 0.487, "0.8": 0.552}
      coordconv:
        {"0.01": 0.144, "0.05": 0.196, "0.1": 0.276, "0.25": 0.402, "0.5": 0.491, "0.8": 0.555}
      fgl1: {"0.01": 0.154, "0.05": 0.197, "0.1": 0.264, "0.25": 0.465, "0.5": 0.631, "0.8": 0.720}
      profiles_16: 0.613
      profiles_32: 0.661
      profiles_48: 0.663
      values_16: 0.613
      values_32: 0.661
      values_48: 0.663

tables:
  table1:
    caption: Test accuracy on held-out subjects (the paper's Table 1).
    studies: &collections [archi, brainomics, camcan, hcp, la5c]
    models:
      [lr, fnn, conv, coordconv, fgl1, fgl2, fgl3,
       feature_grouping_10, feature_grouping_50, feature_grouping_100, feature_grouping_200]
    reference: fgl3
  depth:
    caption: One, two and three layers, each with 32 channels in the first.
    studies: *collections
    models: [fgl1_wide, fgl2_wide, fgl3]
    reference: fgl3
  width:
    caption: One layer with 1 to 16 channels (the paper's Figure 5b).
    studies: *collections
    models: [width_1, width_2, width_4, width_8, width_16]
  decoders:
    caption: The default decoders, which the paper does not include, beside its best network.
    studies: *collections
    models: [fgl, linear, fgl3]
    reference: fgl3
  table_s1:
    # A model has one published number for each fraction, and Figure 3's are used. For lr, conv,
    # coordconv and fgl1, Table S1 has 43.0, 56.4, 56.6 and 70.2, from other runs.
    caption: The simulation with true groups (fgl1) and k-means clusters (the paper's Table S1).
    studies: [voronoi]
