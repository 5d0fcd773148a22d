# The jobs' environment under `--sdm conda`. The library itself comes from beside the workflow.
# Snakemake copies this file elsewhere before it installs, so it cannot point to requirements.txt;
# a test keeps the versions equal.
channels:
  - conda-forge
dependencies:
  - python=3.15
  - pip
  - pip:
      - array-api-compat==1.16.0
      - boto3==1.45.14
      - filelock==4.7.0
      - fonttools==4.69.1
      - isal==1.9.1
      - jinja2==3.1.6
      - joblib==1.6.0
      - matplotlib==3.11.2
      - nibabel==5.5.0
      - nilearn==0.13.1
      - numba==0.68.1
      - numpy==2.5.5
      - pandas==3.1.2
      - pybids==0.22.0
      - pydantic==2.14.4
      - python-calamine==0.12.0
      - pyyaml==6.0.5
      - requests==2.34.2
      - safetensors==0.8.0
      - scikit-learn==1.10.0
      - scipy==1.18.1
      - tenacity==9.3.0
      - threadpoolctl==3.8.0
      - torch==2.16.0
      - tqdm==4.70.2
