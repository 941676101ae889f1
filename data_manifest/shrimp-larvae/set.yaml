kind: yolo_detection
description: Shrimp larvae in basins, in phone photos and video frames
source: https://github.com/Andif12/VanameCounting
licence: CC BY 4.0
credit: The labellers of the Roboflow project vancount-app/pl10-qnstk
classes: [larva]
settings:
  # The supplied folders share videos, and are ignored. Recordings that follow one another
  # with about the same count show the same larvae, so they are joined.
  groups:
    'IMG_898[89]_': IMG_8988_to_8989
    'IMG_899[134]_jpg': IMG_8991_to_8994
    'IMG_(8999|900\d)_jpg': IMG_8999_to_9008
    '(IMG_\d{4})_MOV': '\1'
    'IMG_20251021_09': camera_20251021
    'WhatsApp|-WA\d': messaged_20251021
  split: by group
