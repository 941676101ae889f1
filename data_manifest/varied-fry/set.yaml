kind: varied_fry
description: Synthetic fry of many builds, colours and sizes, in cluttered rigs, with exact boxes
source: study.synthetic.fry.randomization
licence: MIT
credit: Rendered by this project
classes: [fry]
settings:
  images: {train: 2000, val: 40, test: 40}
