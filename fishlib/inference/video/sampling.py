"""Sampling a stream of unknown length in constant memory."""

from typing import Generic, TypeVar

Item = TypeVar("Item")


class UniformSample(Generic[Item]):
    """Evenly spaced `items` from all that were offered, at most `capacity` of them."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.items: list[Item] = []
        self.stride = 1
        self.offered_count = 0

    def offer(self, item: Item) -> None:
        if self.offered_count % self.stride == 0:
            self.items.append(item)
        self.offered_count += 1
        if len(self.items) > self.capacity:
            self.items = self.items[::2]
            self.stride *= 2
