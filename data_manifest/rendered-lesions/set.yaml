kind: painted_lesions
description: A small set of synthetic lesions on rendered fish alone
source: study.synthetic.lesions
licence: MIT
credit: Rendered by this project
classes: [red, sap, lice]
mask_classes: [red, sap, lice]
settings:
  host_shares: {rendered: 1.0}
  images:
    red: {train: 24, val: 3, test: 3}
    sap: {train: 24, val: 3, test: 3}
    lice: {train: 24, val: 3, test: 3}
    healthy: {train: 16, val: 3, test: 3}
    several: {train: 8, val: 2, test: 2}
