"""Runs work in batches that fit in memory."""

import logging
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch

from sidecar.domain.errors import UnavailableError

Item = TypeVar("Item")
Result = TypeVar("Result")

logger = logging.getLogger(__name__)


def run_in_batches(
    items: Sequence[Item],
    run: Callable[[Sequence[Item]], list[Result]],
    fitting: Callable[[Sequence[Item]], int],
    most: int,
) -> list[Result | None]:
    """One result for each item, or None for an item that runs out of memory even alone.

    `fitting` says how many leading items to take. Out of memory halves the batch and retries.
    """
    results: list[Result | None] = []
    while len(results) < len(items):
        ahead = items[len(results) : len(results) + most]
        batch = ahead[: max(1, fitting(ahead))]
        try:
            results += run(batch)
            continue
        except (RuntimeError, MemoryError) as error:
            if not _is_out_of_memory(error):
                raise
        # Outside the handler, whose traceback would keep the batch's tensors alive.
        torch.cuda.empty_cache()
        logger.warning("out of memory in a batch of %d", len(batch))
        if len(batch) == 1:
            results.append(None)
        else:
            most = len(batch) // 2
    return results


def interrupt_on(stop: threading.Event | None, network: torch.nn.Module) -> None:
    """Once `stop` is set, the network's next forward pass raises `UnavailableError`."""

    def check(_module: torch.nn.Module, _inputs: object) -> None:
        if stop is not None and stop.is_set():
            raise UnavailableError("the worker is stopping")

    network.register_forward_pre_hook(check)


def _is_out_of_memory(error: Exception) -> bool:
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    # The CPU and MPS allocators raise a plain RuntimeError.
    return any(sign in str(error) for sign in ("out of memory", "can't allocate memory"))
