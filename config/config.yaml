# The demo: synthetic maps in MNI space, generated at run time. config/README.md documents every key.
studies:
  demo:
    dataset: demo
    models: [fgl, linear, fgl3]
    splits: 5
