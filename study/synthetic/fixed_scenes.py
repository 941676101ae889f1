"""The fixed synthetic scenes that every run predicts on, and that the committed figures show."""

from collections.abc import Sequence
from dataclasses import replace

from fishlib.structures import Sample
from study.synthetic.fry.rendering import render_fry
from study.synthetic.lesions.host_rendering import render_host
from study.synthetic.lesions.painting import DISEASES, paint_lesions


def render_fixed_scenes(classes: Sequence[str]) -> list[Sample]:
    """Return the lesion, larva or fry scenes, according to a model's box class names."""
    renderers = {DISEASES: render_lesion_scenes, ("larva",): render_larva_scenes}
    return renderers.get(tuple(classes), render_fry_scenes)()


def render_fry_scenes() -> list[Sample]:
    """Return four named scenes of 30 to 200 fry, each 640 pixels high and 384 wide."""
    scenes = {
        "sparse tray": render_fry(9001, rig_type="tray", fish_count=30, body_length=42),
        "dense tray": render_fry(9005, rig_type="tray", fish_count=200, body_length=32),
        "channel": render_fry(9003, rig_type="channel", fish_count=70, body_length=38),
        "tub": render_fry(9004, rig_type="tub", fish_count=90, body_length=28),
    }
    return [replace(scene, name=name) for name, scene in scenes.items()]


def render_lesion_scenes() -> list[Sample]:
    """Return five named scenes: one per disease, one with all diseases, and one healthy."""
    disease_lists = [*((disease,) for disease in DISEASES), DISEASES, ()]
    scenes = []
    for seed, diseases in enumerate(disease_lists, 9010):
        scene = paint_lesions(render_host(seed), diseases, seed)
        scenes.append(replace(scene, name="+".join(diseases) or "healthy"))
    return scenes


def render_larva_scenes() -> list[Sample]:
    """Return three named scenes of 16-pixel fry, which substitute for shrimp larvae."""
    scenes = []
    for seed, fish_count in enumerate((80, 200, 450), 9021):
        scene = render_fry(seed, rig_type="tub", fish_count=fish_count, body_length=16)
        scenes.append(replace(scene, name=f"{fish_count} in a tub"))
    return scenes
