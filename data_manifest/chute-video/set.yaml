kind: tracks
description: A real video of catfish that slide through a counting chute, 47 s at 15 frames a second
source: https://github.com/ArvinNathanielTjong/fishcounter
licence: none stated
credit: The authors of ArvinNathanielTjong/fishcounter, who recorded the video
classes: [catfish]
settings:
  model_labelled_count: 27  # The source states no count.
