"""Counting the fish that cross a line in a video or in a MOT file.

The stages, in order: `decoding`, `survey` (background and repeated frames), `frame_detection`
(scale and boxes), `flow`, `tracking`, `crossings` and `consistency`. `counting` connects them.
"""
