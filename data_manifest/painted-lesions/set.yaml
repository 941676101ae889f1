kind: painted_lesions
description: Synthetic lesions on rendered and real fish, in the shape of FDMNet's Table 1
source: study.synthetic.lesions
licence: MIT for the painter; the real hosts keep their own
credit: Painted by this project, on fish from fish-outlines and catfish-parts
classes: [red, sap, lice]
mask_classes: [red, sap, lice]
uses: [fish-outlines, catfish-parts]
settings:
  host_shares: {rendered: 0.4, fish-outlines: 0.45, catfish-parts: 0.15}
  images:
    red: {train: 370, val: 106, test: 52}
    sap: {train: 358, val: 102, test: 52}
    lice: {train: 355, val: 102, test: 51}
    healthy: {train: 420, val: 120, test: 60}
    several: {train: 140, val: 40, test: 20}
