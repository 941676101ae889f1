"""An ordered, bounded thread pool map. Decoders and ONNX Runtime release the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from fishlib.system import get_available_core_count

MAX_THREAD_COUNT = 8  # More threads only contend for the GIL.
PREFETCH_PER_THREAD = 4  # Enough items to keep a thread busy while memory stays bounded.

Item = TypeVar("Item")
Result = TypeVar("Result")


def get_thread_count() -> int:
    """Return the default number of worker threads, which follows the CPU affinity."""
    return min(get_available_core_count(), MAX_THREAD_COUNT)


def map_in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int | None = None
) -> Iterator[Result]:
    """Yield `function(item)` for each of `items` in order, computed on `thread_count` threads.

    Unlike `Executor.map`, it consumes `items` lazily.
    """
    thread_count = thread_count or get_thread_count()
    pool = ThreadPoolExecutor(thread_count)
    pending = deque[Future[Result]]()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > PREFETCH_PER_THREAD * thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
