# The two papers' comparisons on open data, which nilearn downloads. It needs no credentials.
#
#   snakemake --cores all --configfile config/open-data.yaml
#
# Neither study uses the papers' original data, so there are no `published` scores.

trees:
  film: # Movie-watching fMRI substitutes for HCP's resting state.
    dataset: development_fmri

studies:
  # The source of the FGL paper's Brainomics maps, with 17 of its 19 classes.
  localizer:
    dataset: localizer
    mask: mni152
    tree: film
    levels: [1024, 256, 32]
    map_models: [fgl, linear, fgl3]
    models:
      - fgl
      - linear
      # As in fgl-paper.yaml: the settings of the authors' code.
      - lr
      - {model: fnn, settings: {widths: [512, 256, 128]}}
      - conv
      - {model: coordconv, settings: {coordinates: all}}
      - {model: fgl1, settings: {widths: [10], <<: &code {init: code, weight_norm: node}}}
      - {model: fgl2, settings: {widths: [10, 64], <<: *code}}
      - {model: fgl3, settings: {widths: [32, 64, 128], <<: *code}}
      - feature_grouping
    train_fractions: [0.28, 0.385, 0.56, 0.7]
    curve_models: [fgl, linear, lr, conv, fgl3]

  # The VBK paper's protocol. That paper first kept 1,000 voxels of one region; these maps are in
  # no stated space, so the whole brain is used. Set a `mask` on their grid to restrict it.
  gambles:
    dataset: mixed_gambles
    standardize: image
    parcel_means: 200
    within: subject
    group: run
    design: leave_one_out
    map_models: [vbk_k2] # Its Figure 5: weights and class membership.
    models:
      - {model: vbk, name: vbk_k3, settings: {n_classes: 3}}
      - {model: vbk, name: vbk_k2, settings: {n_classes: 2}}
      - {model: ridge, settings: &untuned {tuned: false}}
      - {model: ard, settings: *untuned}
      - {model: enet, settings: *untuned}
      - {model: enet, name: enet_tuned}

tables:
  localizer:
    caption: Test accuracy on held-out subjects, as in the FGL paper's Table 1.
    studies: [localizer]
    reference: fgl3
  gambles:
    caption: Explained variance of the gain, within subjects, as in the VBK paper's Figure 4.
    studies: [gambles]
    reference: vbk_k3
