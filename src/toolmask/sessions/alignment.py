"""Finds the place of each stored insertion in a history that the client has edited."""

from collections import Counter
from dataclasses import replace

from toolmask.core.layout import Insertion, Layout, Round
from toolmask.core.session import HeldAnswer
from toolmask.sessions.keys import History, likeness, marks


def insertion_for(
    answer: HeldAnswer, rounds: tuple[Round, ...], number: int, turn: int | None
) -> Insertion:
    return Insertion(rounds, _likeness(answer), number, turn, marks(answer))


def aligned(layout: Layout, history: History, latest: int) -> Layout:
    """The layout was stored for the answer at `latest`. What has lost its answer is left out."""
    answers = [history.answer(number) for number in range(latest + 1)]
    found = [(mark, number) for number, answer in enumerate(answers) for mark in {*marks(answer)}]
    uses = Counter(mark for mark, _ in found)
    places = {mark: number for mark, number in found if uses[mark] == 1}
    *earlier, last = layout.past
    kept, shift = [_moved(last, answers[latest], latest)], latest - last.number
    for insertion in reversed(earlier):
        free = range(kept[-1].number)
        known = [places[mark] for mark in insertion.marks if mark in places]
        # With nothing random to go by, an answer has either moved with the next one, or stayed.
        near = (number for number in (insertion.number + shift, insertion.number) if number in free)
        alike = [number for number in near if _likeness(answers[number]) == insertion.answer]
        if (number := next((n for n in (*known, *alike) if n in free), None)) is not None:
            kept.append(_moved(insertion, answers[number], number))
            shift = number - insertion.number
    if history.opens_with_answer and (first := kept[-1]).number == 0:
        kept[-1] = replace(first, rounds=(replace(first.rounds[0], loaded=()), *first.rounds[1:]))
    return replace(layout, past=tuple(reversed(kept)))


def _moved(insertion: Insertion, answer: HeldAnswer, number: int) -> Insertion:
    turn = number if insertion.turn is None else insertion.turn + number - insertion.number
    return insertion_for(answer, insertion.rounds, number, turn)


def _likeness(answer: HeldAnswer) -> str:
    return likeness([call.id for call in answer.calls], answer.text)
