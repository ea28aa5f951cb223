"""Work that blocks, or grows with a caller's input, goes to a thread."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

T = TypeVar("T")


class Threads:
    """A pool for one kind of work, so that a kind that hangs starves no other."""

    def __init__(self, count: int, name: str) -> None:
        self._pool = ThreadPoolExecutor(count, f"toolmask-{name}")

    def start(self, work: Callable[[], object]) -> None:
        self._pool.submit(work)

    async def run(self, work: Callable[[], T], seconds: float) -> T:
        """Raises TimeoutError. Work that has begun by then goes on."""
        async with asyncio.timeout(seconds):
            return await asyncio.get_running_loop().run_in_executor(
                self._pool, copy_context().run, work
            )


# More than there are cores: a few large requests must not keep small ones waiting for a thread.
_READING = ThreadPoolExecutor(128, "toolmask-read")


async def in_thread(work: Callable[[], T]) -> T:
    return await asyncio.get_running_loop().run_in_executor(_READING, work)
