"""The session store, as requests use it."""

import asyncio
from collections.abc import Callable, Iterable
from functools import cache, partial

from cachetools import LRUCache
from msgspec import Struct

from toolmask.core.errors import LimitError
from toolmask.core.layout import Layout
from toolmask.core.record import Record
from toolmask.core.store import SessionStore, Step, Store
from toolmask.core.threads import in_thread, quickly
from toolmask.core.values import replace
from toolmask.gateway import sealing
from toolmask.gateway.explaining import key_of
from toolmask.gateway.guarded import Guarded
from toolmask.gateway.lineage import Key, key_of_format_2
from toolmask.gateway.request import Request

_VARIANTS, _OPEN_LAYOUTS = 8, 256


class Recalled(Struct, frozen=True):
    previous: Step | None = None
    layout: Layout | None = None
    same: Step | None = None
    """The latest answer to this very request."""
    twin: Layout | None = None
    """Behind an earlier answer in words to this very request, which another may equal."""
    failed: bool = False


class Sessions:
    def __init__(self, store: Store, seconds: int, guarded: Guarded, spare: SessionStore) -> None:
        """`spare` is in memory, and keeps this process's layouts, through an outage too."""
        self._store, self._guarded, self._spare = store, guarded, spare
        self._seconds, self._writes_fail = seconds, False
        self._open = LRUCache[str, Layout](_OPEN_LAYOUTS)
        """By request id, for the conversation's next request. Only the event loop uses it."""

    async def recall(self, request: Request, record: Record) -> Recalled:
        if not (request.tools.names or request.continues):
            return Recalled()
        found: Recalled | None
        same: list[Step] | None
        key = request.lineage.own.id
        own = partial(self._guarded, lambda: self._store.steps(key, _VARIANTS), record)
        if not (request.lineage.previous or request.continues):
            same, found = await own(), Recalled()
        elif found := await self._answered_here(request):
            same = self._spare.steps(key, _VARIANTS)
        else:
            same, found = await asyncio.gather(
                own(), self._guarded(lambda: self._earlier(request, self._store), record)
            )
            if not (found and found.previous):
                kept = await in_thread(partial(self._earlier, request, self._spare))
                found = kept if kept.previous else found
        # What cannot be stored must not be begun.
        if found is None or (not found.previous and (same is None or self._writes_fail)):
            return Recalled(failed=True)
        spoken = _latest([s for s in same or [] if not s.calls and s.setting == request.setting])
        sealed, secret = spoken and spoken.sealed, request.lineage.own.secret
        twin = await in_thread(partial(sealing.opened, sealed, secret)) if sealed else None
        return replace(found, same=_latest(same or []), twin=twin)

    async def _answered_here(self, request: Request) -> Recalled | None:
        """No other process can have given the same call ids, so the store need not be asked."""
        key, answers = request.lineage.previous, request.lineage.answers
        if not key or request.continues:
            return None
        steps = self._spare.steps(key.id, position=int(answers[-1], 16))
        if not (steps and steps[0].calls):
            return None
        if layout := self._open.pop(steps[0].request_id, None):
            return Recalled(steps[0], layout)
        return await quickly(partial(self._opened, steps, key, request), request.call.is_small)

    def _earlier(self, request: Request, store: SessionStore) -> Recalled:
        lineage = request.lineage
        if request.continues:
            return self._opened(
                store.steps((key := lineage.by_id(request.continues)).id, 1), key, request
            )
        assert lineage.previous is not None
        variants, position = (
            store.steps(lineage.previous.id, _VARIANTS),
            int(lineage.answers[-1], 16),
        )
        steps = [step for step in variants if step.position == position]
        if not steps and len(variants) == _VARIANTS:  # Many conversations began alike.
            steps = store.steps(lineage.previous.id, position=position)
        if steps:
            return self._opened(steps, lineage.previous, request)
        if (by_answer := lineage.by_answer(lineage.answers[-1])) and (
            steps := store.steps(by_answer.id, 1)
        ):
            return self._opened(steps, by_answer, request)
        # The client has changed the answer's ids or text, or an earlier release stored the step.
        steps = variants or store.steps(
            key_of_format_2(
                lineage.caller_key, request.call.model, request.tools.digest, request.transcript
            ),
            _VARIANTS,
        )
        said = (m for m in reversed(request.conversation.messages) if m.role == "assistant")
        calls = next(message.calls for message in said)
        return self._opened(
            [step for step in steps if step.calls == calls] or steps, lineage.previous, request
        )

    def _opened(self, steps: list[Step], key: Key, request: Request) -> Recalled:
        is_edited = key != request.lineage.previous
        if (step := _latest(steps)) is None or not step.sealed:
            # As if long ago: an edited history is no longer in the cache.
            return Recalled(replace(step, sent_at=0) if step and is_edited else step)
        layout = sealing.opened(step.sealed, key.secret)
        if request.continues:
            return Recalled(
                step, replace(layout, past=tuple(replace(i, turn=None) for i in layout.past))
            )
        return Recalled(step, _realigned(layout, request.lineage.answers) if is_edited else layout)

    async def remember(
        self,
        keys: list[Key],
        step: Step,
        layout: Layout | None,
        others: Iterable[Callable[[], None]],
        record: Record,
    ) -> None:
        """`others` write to the store too, and all goes in one call."""

        @cache
        def kept() -> dict[str, Step]:
            steps = _with_layout(keys, step, layout) if layout else {key.id: step for key in keys}
            for key, sealed in steps.items():
                if layout:
                    self._spare.add(key, sealed)
            return steps

        def write() -> bool:
            try:
                with self._store.together():
                    for key, each in kept().items():
                        self._store.add(key, each)
                    for other in others:
                        other()
            except LimitError:  # One caller's step is too large, which says nothing of the store.
                record.store_error = "TooLarge"
            return True

        if layout and step.calls:
            self._open[step.request_id] = layout
        self._writes_fail = not await self._guarded(write, record)
        if self._writes_fail:
            await in_thread(kept)

    def explain(self, request_id: str, content: Callable[[], bytes]) -> None:
        self._store.put(key_of(request_id), 1, content(), self._seconds)

    async def steps(self, key: str, record: Record) -> list[Step] | None:
        """None if the store cannot say."""
        return await self._guarded(lambda: self._store.steps(key), record)


def _with_layout(keys: list[Key], step: Step, layout: Layout) -> dict[str, Step]:
    content = sealing.packed(layout)
    return {key.id: replace(step, sealed=sealing.sealed(content, key.secret)) for key in keys}


def _latest(steps: list[Step]) -> Step | None:
    return max(reversed(steps), key=lambda step: step.sent_at, default=None)


def _realigned(layout: Layout, answers: tuple[str, ...]) -> Layout:
    """Keeps what belongs to answers that an edited history still has, at its start or its end."""
    shift, kept = len(answers) - 1 - layout.past[-1].number, []
    for insertion in layout.past:
        for moved in (shift, 0):
            number = insertion.number + moved
            if (
                0 <= number < len(answers)
                and answers[number] == insertion.answer
                and insertion.turn is not None
            ):
                kept.append(replace(insertion, number=number, turn=insertion.turn + moved))
                break
    return replace(layout, past=tuple({each.number: each for each in kept}.values()))
