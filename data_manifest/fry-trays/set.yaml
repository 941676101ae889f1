kind: yolo_detection
description: Top-down frames of fry in plastic trays, from three phone videos
source: https://github.com/eltatia/tesis-alevines-vision
licence: none stated
credit: The authors of eltatia/tesis-alevines-vision, who corrected a model's draft boxes
classes: [fry]
settings:
  groups: {'^(.+)_frame_': '\1'}
  split: by time
