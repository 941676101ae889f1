kind: image_counts
description: Milkfish fingerlings in a tub, with only their totals known
source: >-
  https://github.com/ChristianJoseSibayan/yolov7-instance-segmentation-for-real-time-milkfish-fingerling-counter-using-deep-learning-approach
licence: none stated
credit: The authors of ChristianJoseSibayan's milkfish fingerling counter, who counted the fish
classes: [fry]
