"""Several users on one key, whose conversations go both through gateways and direct.

Where a service lacks the client's protocol, "direct" is a gateway that only translates.
"""

import json
import random
import threading
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace

import httpx2

from tests.support.histories import PROTOCOLS, Part
from tests.support.samples import FUNCTIONS, NAMES, REFUND, TOOLS, example_of, function
from tests.support.standins import throttled
from tests.support.turns import Cut, Fail, Turn

USERS = "amber", "birch", "cedar"
DAY = 86_400
MODELS = {
    "bedrock": [
        *["us.anthropic.claude-haiku-5-5"] * 3,
        "us.anthropic.claude-opus-5-5",
        "us.anthropic.claude-sonnet-5",
        "us.anthropic.claude-sonnet-4-5-20250929-v1:0",
        "us.anthropic.claude-3-7-sonnet-20250219-v1:0",
    ],
    "anthropic": [*["claude-haiku-5-5"] * 2, "claude-sonnet-5-5", "claude-sonnet-4-6"],
    "openai": [*["gpt-5.4"] * 2, "gpt-5.6-terra", "o3"],
}
OTHER_MODELS = {
    ("bedrock", "list"): ["deepseek.v3.2", "us.amazon.nova-pro-v1:0", "qwen.qwen3-32b-v1:0"],
    ("openai", "list"): [*["deepseek-v3.2"] * 2, "mistral-large-3", "glm-5.3"],
    ("openai", "call_tool"): [*["glm-5.3"] * 2, "gemini-3.5-flash", "gpt-5.4", "deepseek-v3.2"],
}
"""Claude is given `call_tool` by a service that refuses its own carriers."""
NATIVE = {
    "bedrock": ("converse", "invoke"),
    "anthropic": ("messages",),
    "openai": ("chat", "responses", "stored responses"),
}
MOVES = {
    **{"answer": 6, "search": 4, "parallel_calls": 3, "stop": 2, "retry": 1, "fork": 1},
    **{"edit": 1, "trim": 2, "compact": 1, "pause": 1, "rotate_key": 1, "switch_model": 1},
    **{"restart": 0.3, "change_replica": 3, "store_fault": 1, "upstream_fault": 1},
    **{"own_words": 1, "begin": 1, "lose_store": 0.1},
}
_ARGUMENTS = {fields["name"]: example_of(fields["parameters"]) for fields in FUNCTIONS}
_STOP_HERE, _SIGNED = "Stop-", "AWS4-HMAC-SHA256 Credential=test/1/us-east-1/bedrock/aws4_request"


@dataclass
class Conversation:
    user: str
    protocol: str
    model: str
    ours: list = field(default_factory=list)
    direct: list = field(default_factory=list)
    has_lost_state: bool = False

    def change(self, edit):
        """Both copies have the same entries at the same places."""
        self.ours, self.direct = edit(self.ours), edit(self.direct)

    @property
    def answers(self):
        return [place for place, (kind, _) in enumerate(self.ours) if kind == "answer"]

    @property
    def is_stored(self):
        return self.protocol == "stored responses"


@dataclass
class Outcome:
    parts: list | None = None
    """None if the request failed."""
    error: str = ""
    thoughts: Counter = field(default_factory=Counter)


class World:
    """`gateway` starts one on the store of a given name, and `store_fault` breaks a later call."""

    def __init__(self, seed, upstream, service, gateway, store_fault, clock, carrier=None):
        self.random, self.upstream, self.service = random.Random(seed), upstream, service
        self._gateway, self._store_fault, self._clock = gateway, store_fault, clock
        self.seed, self.log, self.steps, self.checked = seed, [], 0, Counter()
        self._key, self._store, self._days, self._fault = "unused", 0, 0, None
        self._waiting, self._replica, self._stack = threading.Event(), 0, ExitStack()
        service.reset()
        service.thinks, service.counts_ids = self.random.random() < 0.85, self.random.random() < 0.4
        service.reissues, service.fragment = True, len(_STOP_HERE)
        self._differs = self.random.choice(["system", "catalog"])
        self._loading = "--loading", self.random.choice(["auto", "append"])
        self._models = OTHER_MODELS.get((upstream, carrier)) or MODELS[upstream]
        if carrier:
            service.refuses, service.owner = ["defer_loading"], "vllm"
            service.dispatches = self._dispatched
        if carrier == "list":
            self._loading = "--loading", "append"
        self._conversations = [self._new(user) for user in USERS]

    def play(self, moves):
        with self._stack as stack:
            self._http = stack.enter_context(httpx2.Client(timeout=60))
            self._translator = stack.enter_context(self._gateway("direct", "--policy", "observe"))
            self._replicas = [self._started(), self._started()]
            stack.callback(lambda: self._waiting.set())
            for _ in range(moves):
                (move,) = self.random.choices([*MOVES], [*MOVES.values()])
                conversation = self.random.choice(self._conversations)
                self.log.append(f"{move}:{self._conversations.index(conversation)}")
                getattr(self, move)(conversation)

    def _dispatched(self, received, name, arguments):
        """Each habit that can be read."""
        dispatcher, usual = received.dispatched(name, arguments)
        return self.random.choice(
            [
                *[(dispatcher, usual)] * 4,
                (name, arguments),
                (dispatcher, {"name": name, "arguments": json.dumps(arguments)}),
                (dispatcher, {"name": dispatcher, "arguments": usual}),
            ]
        )

    def _started(self):
        running = self._stack.enter_context(ExitStack())
        return running, running.enter_context(self._gateway(str(self._store), *self._loading))

    def _new(self, user):
        kinds = [
            name for name in PROTOCOLS if name != "stored responses" or self.upstream == "openai"
        ]
        protocol = self.random.choice([*kinds, *NATIVE[self.upstream]])
        opening = [("user", self.random.choice(["hi", "hi", REFUND]))]
        return Conversation(user, protocol, self._models[0], opening, opening)

    # What users do.

    def answer(self, conversation):
        calls = self.random.choice([[], [], ["search_orders"], [self.random.choice(NAMES)]])
        self._step(conversation, Turn(calls, self.random.choice([None, "Hello! "])))

    def search(self, conversation):
        calls = self.random.choice([[], [self.random.choice(NAMES)]])
        self._step(conversation, Turn(calls, "Hello!"), searches=self.random.choice([1, 1, 2]))

    def parallel_calls(self, conversation):
        calls = self.random.sample(NAMES[::5], 3)
        self._step(conversation, Turn(calls, "On it.", beside=self.random.random() < 0.5))

    def stop(self, conversation):
        turn = Turn(text=f"{_STOP_HERE}later")
        self._step(conversation, turn, searches=self.random.choice([0, 1]), stops=True)

    def retry(self, conversation):
        if conversation.answers:
            last = conversation.answers[-1]
            conversation.change(lambda history: history[:last])
            self.answer(conversation)

    def fork(self, conversation):
        if conversation.answers:
            end = self.random.choice(conversation.answers)
            self._add(fork := replace(conversation))
            fork.change(lambda history: history[:end])

    def begin(self, conversation):
        self._add(self._new(conversation.user))

    def _add(self, conversation):
        self._conversations = [*self._conversations[-4:], conversation]

    def own_words(self, conversation):
        if not conversation.is_stored:
            own = [("answer", [Part("text", "Interrupted.")]), ("user", "Go on")]
            conversation.change(lambda history: history + own)

    def edit(self, conversation):
        place = self.random.randrange(len(conversation.ours) or 1)

        def edited(history):
            kind, value = history[place]
            if kind == "answer":
                value = [Part("text", "Edited.") if p.kind == "text" else p for p in value]
            elif kind == "results":
                value = [(call_id, "(cleared)") for call_id, _ in value]
            else:
                value = f"{value} Really."
            return [*history[:place], (kind, value), *history[place + 1 :]]

        if conversation.ours and not conversation.is_stored:
            conversation.change(edited)

    def trim(self, conversation):
        """Trims or drops the last answer's text, or drops the oldest thinking or turns."""
        if conversation.is_stored or not (answers := conversation.answers):
            return
        how = self.random.choice(["spaces", "text", "thinking", "turn"])
        end = self.random.choice(answers)

        def trimmed(history):
            if how == "turn":
                return [("user", "hi"), *history[end:]]
            if how == "thinking":
                return _without_thinking(history[: end + 1]) + history[end + 1 :]
            parts = history[last := answers[-1]][1]
            if how == "text" and any(part.kind == "call" for part in parts):
                parts = [part for part in parts if part.kind != "text"]
            parts = [Part("text", p.text.strip()) if p.kind == "text" else p for p in parts]
            return [*history[:last], ("answer", parts), *history[last + 1 :]]

        conversation.change(trimmed)

    def compact(self, conversation):
        if conversation.is_stored or not conversation.answers:
            return
        cut = self.random.choice([*conversation.answers, len(conversation.ours)])
        if (self.upstream, conversation.protocol) != ("anthropic", "messages"):
            conversation.change(lambda history: [("user", "A summary"), *history[cut:]])
            return
        start = replace(conversation)
        start.change(lambda history: history[:cut])
        # Nothing may be stored under a prompt that could be guessed: see docs/sessions.md.
        if "thought" not in str(start.ours) and conversation.ours[cut:]:
            return
        fields = {"compaction": {"type": "summarize"}}
        if outcomes := self._both(start, Turn(), streams=False, fields=fields):
            ours, direct = ([("answer", each.parts)] for each in outcomes)
            conversation.ours = ours + (conversation.ours[cut:] or [("user", "Go on")])
            conversation.direct = direct + (conversation.direct[cut:] or [("user", "Go on")])

    def switch_model(self, conversation):
        conversation.model = self.random.choice(self._models)

    # What happens to them.

    def pause(self, _):
        if self._days + (days := self.random.choice([1, 3, 9])) < 30:
            self._days, self._clock.now = self._days + days, self._clock.now + days * DAY

    def rotate_key(self, _):
        self._key = f"token-{len(self.log)}"

    def change_replica(self, _):
        self._replica = 1 - self._replica

    def restart(self, _):
        self._waiting.set()
        self._replicas[self._replica][0].close()
        self._replicas[self._replica] = self._started()

    def lose_store(self, _):
        self._store += 1
        for self._replica in (0, 1):
            self.restart(None)
        for conversation in self._conversations:
            conversation.has_lost_state |= bool(conversation.answers)

    def store_fault(self, _):
        self._store_fault(self.random.randrange(5), self.random)

    def upstream_fault(self, _):
        """The next request has it at one of its model calls."""
        self._fault = self.random.randrange(3), self.random.choice(["429", "500", "cut", "error"])

    # One request, both ways.

    def _step(self, conversation, turn, searches=0, stops=False):
        turn = replace(turn, calls=[(name, _ARGUMENTS[name]) for name in turn.calls])
        streams = stops or self.random.random() < 0.5
        if not (outcomes := self._both(conversation, turn, streams, searches, stops)):
            return
        has_calls = all(any(part.kind == "call" for part in each.parts) for each in outcomes)
        said = (
            "Go on"
            if has_calls and self.random.random() < 0.8
            else self.random.choice(["hi", REFUND])
        )
        for side, outcome in zip(("ours", "direct"), outcomes, strict=True):
            results = [(part.text, "Done.") for part in outcome.parts if part.kind == "call"]
            entries = [("answer", outcome.parts), *[("results", results)] * bool(results)]
            entries += [("user", said)] * (said != "Go on")
            setattr(conversation, side, getattr(conversation, side) + entries)

    def _both(self, conversation, turn, streams, searches=0, stops=False, fields=None):
        """The two outcomes, or None if the conversation cannot go on."""
        self.steps += 1
        self.service.thought = f"Thought {self.steps} of {conversation.user}."
        request = {"turn": turn, "streams": streams, "stops": stops, "fields": fields or {}}
        direct = self._send(conversation, "direct", **request)
        if "different conversation" in direct.error and not fields:  # As its text advises.
            conversation.change(_without_thinking)
            direct = self._send(conversation, "direct", **request)
        if direct.parts is None:
            self.checked["refused direct"] += 1
            return None
        fault, self._fault = self._fault, None
        for _ in range(3):  # An SDK tries again after a status, and its user after a broken answer.
            ours = self._send(conversation, "ours", searches=searches, fault=fault, **request)
            if not (fault and ours.error.startswith(("429", "5", "broke off after content"))):
                break
            fault = None
        context = f"seed {self.seed} {self.upstream} {conversation}\n{' '.join(self.log)}"
        if conversation.has_lost_state and conversation.is_stored and ours.parts is None:
            return None  # Only the store knew which response holds the end of a streamed answer.
        assert ours.parts is not None, f"{ours.error}\n{context}"
        assert any(p.kind == "call" for p in ours.parts) == bool(turn.calls), context
        assert not any(name in str(ours.parts) for name in ("find_tools", "call_tool")), context
        held = Counter(
            part.text
            for kind, parts in conversation.ours
            if kind == "answer"
            for part in parts
            if part.kind == "thought"
        )
        for thought in () if conversation.has_lost_state else direct.thoughts:
            assert ours.thoughts[thought] >= max(held[thought], 1), f"{thought} is lost\n{context}"
            self.checked["thoughts"] += 1
        return ours, direct

    def _send(self, conversation, side, turn, streams, stops, fields, searches=0, fault=None):
        user, protocol, service = conversation.user, PROTOCOLS[conversation.protocol], self.service
        system = "Be kind. " * 50 + f"Memory: {user}" * (self._differs == "system")
        tools = [*TOOLS, *[function(f"{user}_notes")] * (self._differs == "catalog")]
        history = getattr(conversation, side)
        path, body = protocol.request(conversation.model, system, tools, history, streams)
        url, headers = self._replicas[self._replica][1].url, {"x-api-key": self._key}
        if side == "direct":
            is_native = conversation.protocol in NATIVE[self.upstream]
            url = service.url if is_native else self._translator.url
            headers = {"authorization": _SIGNED, "anthropic-version": "2023-06-01"}
        earlier, waiting = self._waiting, threading.Event()
        service.requests.clear()
        service.respond = _Model(user, turn, searches, fault, waiting if stops else None)
        outcome = self._received(protocol, url + path, body | fields, headers, streams, stops)
        # A stopped answer may run on past the next request, as it does on Lambda.
        if side == "ours":
            earlier.set()
            self._waiting = waiting
        if side == "direct" or self.random.random() < 0.5:
            waiting.set()
        for received in service.requests:
            prompt = str(received.api.prompt())
            leaked = [other for other in USERS if other != user and other in prompt]
            assert not leaked, f"{leaked} in a prompt of {user}'s: seed {self.seed} {self.log}"
            self.checked["hidden searches"] += prompt.count(f"secret of {user}")
            self.checked["appended calls"] += bool(received.finder)
            self.checked["dispatcher calls"] += bool(received.dispatcher)
        if outcome.parts is not None:
            outcome.thoughts = Counter(service.last.api.thoughts_read())
        return outcome

    def _received(self, protocol, url, body, headers, streams, stops):
        content = b""
        with self._http.stream("POST", url, json=body, headers=headers) as response:
            if not response.is_success:
                return Outcome(error=f"{response.status_code} {response.read()}")
            if not streams:
                response.read()
                return Outcome(protocol.whole(response.json()))
            with suppress(httpx2.RemoteProtocolError):
                for data in response.iter_bytes():
                    content += data
                    if stops:
                        parts, _ = protocol.streamed(protocol.events(content))
                        if any(_STOP_HERE in part.text for part in parts):
                            return Outcome(parts)
        parts, is_whole = protocol.streamed(protocol.events(content))
        if is_whole:
            return Outcome(parts)
        how = "broke off after content" if self.service.respond.has_broken else "an error in a 200"
        return Outcome(error=f"{how}: {content[-300:]}")


class _Model:
    """Answers the model calls of one request."""

    def __init__(self, user, turn, searches, fault, waiting):
        self._user, self._turn, self._searches, self._waiting = user, turn, searches, waiting
        (self._fault_at, self._fault), self.has_broken = fault or (-1, None), False

    def __call__(self, received):
        self._fault_at -= 1
        fault = self._fault if self._fault_at == -1 else None
        if fault in ("429", "500"):
            return throttled("0") if fault == "429" else (500, {}, {"message": "Failed"})
        turn = self._turn
        if self._searches and received.finder:
            self._searches -= fault is None
            need = {"need": f"secret of {self._user} {self._searches}"}
            turn = Turn([(received.finder, need)], "Let me see. ", blind=True)
        events = iter(range(10**6))

        def pause(event):
            number = next(events)
            if fault == "cut" and number == 0:
                raise Cut(cleanly=False)
            if fault == "error" and number == 8:
                self.has_broken = True
                raise Fail
            if self._waiting and "later" in str(event):
                self._waiting.wait(60)

        return replace(turn, pause=pause)


def _without_thinking(history):
    return [
        (kind, [part for part in value if part.kind != "thought"] if kind == "answer" else value)
        for kind, value in history
    ]
