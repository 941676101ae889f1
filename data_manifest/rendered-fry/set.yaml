kind: rendered_fry
description: Synthetic fry in channels, trays and tubs, with exact boxes
source: study.synthetic.fry
licence: MIT
credit: Rendered by this project
classes: [fry]
settings:
  images: {train: 60, val: 9, test: 15}
