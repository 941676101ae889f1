kind: png_segmentation
description: Catfish on a steel table, with human-drawn masks of four body parts
source: https://github.com/Zhanglab-abe/Catfish-Segment
licence: none stated
credit: Thayananthan et al. 2023, doi 10.1117/12.2663370, and their labellers
classes: [head, body, fin, tail]
mask_classes: [head, body, fin, tail]
settings:
  # In name order, neighbouring photos show one fish from two sides. Each block keeps them together.
  group_starts: [0, 4, 8, 12, 16, 20, 24, 28, 32, 36, 40, 44, 48, 52, 56, 67]
