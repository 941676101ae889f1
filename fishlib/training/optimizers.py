"""Optimiser construction, and the papers' learning-rate schedules."""

import math
from collections.abc import Iterable

import torch
from torch import nn
from torch.optim import Optimizer

from fishlib.training.muon import Muon
from fishlib.training.spec import Spec


def create_optimizer(parameters: Iterable[tuple[str, nn.Parameter]], spec: Spec) -> Optimizer:
    """Build `spec.optimizer` for the named `parameters`.

    Weight decay applies only to kernels, and only biases warm up from `spec.warmup_bias_lr`.
    """
    members: dict[tuple[str, float], list[nn.Parameter]] = {}
    for name, parameter in parameters:
        kind = "bias" if name.endswith("bias") else "kernel" if parameter.ndim > 1 else "other"
        lr_scale = spec.backbone_lr_scale if name.startswith("backbone.") else 1
        members.setdefault((kind, lr_scale), []).append(parameter)
    groups = [
        {
            "params": group_parameters,
            "weight_decay": spec.weight_decay if kind == "kernel" else 0.0,
            "warmup_lr": spec.warmup_bias_lr if kind == "bias" else 0.0,
            "lr_scale": lr_scale,
        }
        for (kind, lr_scale), group_parameters in members.items()
    ]
    if spec.optimizer == "sgd":
        return torch.optim.SGD(groups, spec.learning_rate, spec.momentum, nesterov=True)
    if spec.optimizer == "muon":
        return Muon(groups, spec.learning_rate, spec.momentum)
    return torch.optim.AdamW(groups, spec.learning_rate, (spec.momentum, 0.999), fused=True)


def apply_schedule(optimizer: Optimizer, spec: Spec, epoch: float) -> None:
    """Set each group's learning rate, and SGD's momentum, for the fractional `epoch`."""
    progress = epoch / spec.epochs
    decay = 1 - progress if spec.schedule == "linear" else (1 + math.cos(math.pi * progress)) / 2
    lr = spec.learning_rate * (spec.final_lr_fraction + (1 - spec.final_lr_fraction) * decay)
    warmup = min(epoch / spec.warmup_epochs, 1) if spec.warmup_epochs else 1
    for group in optimizer.param_groups:
        group["lr"] = group["lr_scale"] * (warmup * lr + (1 - warmup) * group["warmup_lr"])
        if spec.optimizer == "sgd":
            group["momentum"] = warmup * spec.momentum + (1 - warmup) * spec.warmup_momentum
