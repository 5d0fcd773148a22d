# The VBK paper's simulation (its Figures 2 and 3): 40 trials, each trained on 200 synthetic images
# and tested on 50. Its real data are not public; open-data.yaml has that protocol on open data.
studies:
  regions:
    simulation: regions
    within: subject # a trial
    group: none
    transfer: {column: set, train: [train], test: [test]}
    refit: false
    models:
      - vbk
      - {model: vbk, name: vbk_k, sweep: {n_classes: [1, 2, 3, 4, 5]}}
      - {model: vbk, name: vbk_auto, settings: {n_classes: auto}}
      - {model: vbk, name: vbk_gibbs, settings: {solver: gibbs}}
      - {model: vbk, name: vbk_spatial, settings: {spatial: true}}
      - {model: vbk, name: vbk_paper, settings: {precision_shape: 0.000001, concentration: 5}}
      # Tuned inside each training set.
      - enet
      - svr
      - rvm
      - ridge
      - ard
      # At the paper's settings.
      - {model: enet, name: enet_paper, settings: {tuned: false}}
      - {model: svr, name: svr_paper, settings: {tuned: false}}
      - {model: rvm, name: rvm_paper, settings: {tuned: false}}
      - {model: ridge, name: ridge_paper, settings: {tuned: false}}
      - {model: ard, name: ard_paper, settings: {tuned: false}}
    map_models: [vbk, enet, svr, rvm]

tables:
  vbk-simulation:
    caption: Explained variance on the VBK paper's simulation
    reference: vbk
