"""Keeps slow work off the event loop, and quick work on it."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from typing import TypeVar

T = TypeVar("T")


class Threads:
    """A pool for one kind of work, so that a kind that hangs starves no other."""

    def __init__(self, count: int, name: str) -> None:
        self._pool = ThreadPoolExecutor(count, f"toolmask-{name}")

    def start(self, work: Callable[[], T]) -> Future[T]:
        return self._pool.submit(work)

    async def run(self, work: Callable[[], T], seconds: float) -> T:
        """Raises TimeoutError. Work that has begun by then goes on."""
        async with asyncio.timeout(seconds):
            return await asyncio.get_running_loop().run_in_executor(
                self._pool, copy_context().run, work
            )


# More than there are cores: a few large requests must not keep small ones waiting for a thread.
_READING = ThreadPoolExecutor(128, "toolmask-read")


async def in_thread(work: Callable[[], T]) -> T:
    """For work that grows with a caller's input, which the event loop must never do."""
    return await asyncio.get_running_loop().run_in_executor(_READING, work)


class _NeedsThread(BaseException):
    """No Exception, so that it passes the handlers that turn a failure into a fallback."""


_IS_ON_LOOP = ContextVar("is_on_loop", default=False)


def needs_thread() -> None:
    """Call before anything that may block or take long. It ends a try of `quickly`."""
    if _IS_ON_LOOP.get():
        raise _NeedsThread


async def quickly(
    work: Callable[[], T],
    is_small: bool = True,
    otherwise: Callable[[Callable[[], T]], Awaitable[T]] = in_thread,
) -> T:
    """Handing work to a thread takes longer than most of a usual step, so it is tried here first.

    `work` must be safe to begin twice.
    """
    if is_small:
        token = _IS_ON_LOOP.set(True)
        try:
            return work()
        except _NeedsThread:
            pass
        finally:
            _IS_ON_LOOP.reset(token)
    return await otherwise(work)
