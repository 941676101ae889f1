kind: via_polygons
description: Reef and museum fish with body outlines, used as hosts for painted lesions
source: https://github.com/shawntschwartz/sashimi
licence: CC BY 4.0 (the repository's)
credit: Sashimi, Schwartz et al., and its labellers
classes: [fish]
mask_classes: [fish]
settings:
  outlines: _fish-segmentation-regions.json
