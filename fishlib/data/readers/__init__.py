"""Readers for the label formats of LabelImg, LabelMe, CVAT and Roboflow."""
