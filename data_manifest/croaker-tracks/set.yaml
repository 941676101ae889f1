kind: tracks
description: Boxes with identities of real croakers swimming, as MOT text, with no images
source: https://github.com/xuanshigui/fish-tracking-CSCAN
licence: none stated
credit: The authors of xuanshigui/fish-tracking-CSCAN, who labelled the tracks
classes: [croaker]
