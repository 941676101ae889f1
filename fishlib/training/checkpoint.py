"""Saving and restoring a run in progress, atomically and without pickle."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

import safetensors.torch
from torch import Tensor

from fishlib.files import write_atomically
from fishlib.migrations import migrate_state_dict
from fishlib.training.state import TrainingState


@dataclass
class History:
    """The logs of a run: one row of losses and scores per epoch, and one of losses per step."""

    epochs: list[dict[str, float]] = field(default_factory=list)
    steps: list[dict[str, float]] = field(default_factory=list)

    @property
    def best_epoch(self) -> int:
        """The epoch with the highest fitness, counted from 1. A tie goes to the latest."""
        return int(max(reversed(self.epochs), key=lambda row: row["fitness"])["epoch"])


@dataclass(frozen=True)
class Checkpoint:
    """The file from which an interrupted run resumes."""

    path: Path
    identity: str  # the hash of the run's plan; a checkpoint of another plan is not resumed

    def save(self, state: TrainingState, best: dict[str, Tensor], history: History) -> None:
        """Write `state`, the `best` EMA weights so far and `history`."""
        tensors = {f"learner/{name}": value for name, value in state.state_dict().items()}
        tensors |= {f"best/{name}": value for name, value in best.items()}
        for index, buffers in state.optimizer.state_dict()["state"].items():
            tensors |= {f"{index}/{name}": value for name, value in buffers.items()}
        notes = {"history": asdict(history), "scaler": state.scaler.state_dict()}
        content = safetensors.torch.save(
            {name: value.cpu().contiguous() for name, value in tensors.items()},
            {"identity": self.identity, "notes": json.dumps(notes)},
        )
        write_atomically(self.path, content)

    def restore(self, state: TrainingState) -> tuple[dict[str, Tensor], History]:
        """Load the checkpoint into `state`, and return the best weights and the history."""
        if not self.path.exists():
            return {}, History()
        parts: dict[str, dict[str, Tensor]] = {}
        with safetensors.safe_open(self.path, "pt") as file:
            if file.metadata()["identity"] != self.identity:
                return {}, History()
            notes = json.loads(file.metadata()["notes"])
            for key in file.keys():  # noqa: SIM118
                part, name = key.split("/")
                parts.setdefault(part, {})[name] = file.get_tensor(key).clone()
        state.load_state_dict(migrate_state_dict(parts.pop("learner"), state))
        best = migrate_state_dict(parts.pop("best"), state.model)
        parameters = [p for group in state.optimizer.param_groups for p in group["params"]]
        for index, buffers in parts.items():
            parameter = parameters[int(index)]
            # Fused AdamW requires its moments to have the memory layout of their parameter.
            state.optimizer.state[parameter] = {
                name: value.to(parameter.device)
                if name == "step"
                else parameter.detach().clone().copy_(value)
                for name, value in buffers.items()
            }
        if notes["scaler"]:
            state.scaler.load_state_dict(notes["scaler"])
        return best, History(**notes["history"])
