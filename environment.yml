name: fishlib
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.11
  - pip
  # The packages, JupyterLab among them, are listed once, in pyproject.toml.
  - pip:
      - --constraint requirements.lock
      - --editable .[study,test]
