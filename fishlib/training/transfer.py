"""Initialising a model from weights that were trained on other classes."""

import torch
from torch import Tensor

from fishlib.models.base import Model
from fishlib.models.card import ModelCard

DATA_DEPENDENT_BUFFERS = ("anchors", "class_weights")


def transfer_weights(model: Model, card: ModelCard, source: Model, source_card: ModelCard) -> None:
    """Copy every tensor of `source` whose shape fits into `model`.

    Class outputs are matched by class name, and a new class starts from their mean.
    """
    target_state = model.state_dict()
    source_state = source.state_dict()
    tensors = {
        key: source_state[key]
        for key in target_state
        if key in source_state and not key.endswith(DATA_DEPENDENT_BUFFERS)
    }
    for field in "classes", "mask_classes":
        names = getattr(card, field)
        source_names = getattr(source_card, field)
        # The tensors that grow with one more class are those with per-class outputs.
        extended_card = source_card.model_copy(update={field: [*source_names, ""]})
        extended_state = extended_card.build_model().state_dict()
        for key in tensors:
            if names and source_names and extended_state[key].shape != source_state[key].shape:
                group_count = len(extended_state[key]) - len(source_state[key])
                tensors[key] = _remap_class_outputs(
                    source_state[key], group_count, source_names, names, model.outputs_interleave
                )
    compatible = {key: t for key, t in tensors.items() if t.shape == target_state[key].shape}
    model.load_state_dict(target_state | compatible)


def _remap_class_outputs(
    outputs: Tensor, group_count: int, source_names: list[str], names: list[str], interleaved: bool
) -> Tensor:
    """Each group of `outputs`, such as one anchor's, ends with one row per class."""
    group_axis = 1 if interleaved else 0
    sizes = (-1, group_count) if interleaved else (group_count, -1)
    grouped = outputs.unflatten(0, sizes).movedim(group_axis, 0)
    shared_rows, class_rows = grouped.tensor_split([-len(source_names)], 1)
    rows = [
        class_rows[:, source_names.index(name)] if name in source_names else class_rows.mean(1)
        for name in names
    ]
    return torch.cat([shared_rows, torch.stack(rows, 1)], 1).movedim(0, group_axis).flatten(0, 1)
