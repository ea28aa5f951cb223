"""What the model gets at each step begins with exactly what it got at the last, and its answer."""

import json


def read(received):
    return [json.dumps(block, sort_keys=True) for block, _ in received.api.prompt()]


class Transcripts:
    """Watches a stand-in: each prompt must go on from the one whose answer it holds last."""

    def __init__(self, model):
        self._calls, self.broken, self.checked = {}, [], 0
        self._model, self._reply = model, model.reply

    def reply(self, received, said, pause):
        """In place of the stand-in's own."""
        prompt = read(received)
        text = "".join(prompt)
        places = {text.rfind(f'"{call_id}"'): call_id for call_id in self._calls}
        if (last := max(places, default=-1)) >= 0:
            earlier, answer = self._calls[places[last]]
            self.checked += 1
            said_since = "".join(prompt[len(earlier) :])
            marks = [answer.signature, answer.text, *(f'"{call[0]}"' for call in answer.calls)]
            found = [said_since.find(mark) for mark in marks if mark]
            if prompt[: len(earlier)] != earlier or -1 in found or found != sorted(found):
                self.broken.append((earlier, answer, prompt))
        self._calls |= {call[0]: (prompt, said) for call in said.calls}
        return self._reply(received, said, pause)
