kind: polygon_segmentation
description: Small web photos of diseased and healthy fish, with model-labelled outlines
source: >-
  https://github.com/Dimuth94/Freshwater-fish-disease-Identification-System and
  https://github.com/Subh7399/fish_disease
licence: none stated
credit: >-
  Photos and their classes from the GitHub collections of Dimuth94 and Subh7399; picked, sorted and
  outlined by a model
classes: [red, sap, lice]
mask_classes: [red, sap, lice]
