kind: yolo_detection
description: Catfish fry in a basin and in a counter's chute, from three videos
source: https://github.com/iabdurrahman/fishcounter-training
licence: CC BY 4.0
credit: The labellers of the Roboflow project fish-counter-4dhcq
classes: [fry]
settings:
  groups: {'/(.+)_mp4-': '\1'}
  split: by time
