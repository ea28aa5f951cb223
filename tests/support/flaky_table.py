"""A proxy in front of the emulator's DynamoDB, which fails as that service and its network do."""

import threading

import httpx2

from tests.support.standins import StandIn
from tests.support.turns import Cut

FAULTS = "500", "500 once applied", "cut once applied", "dead connection"


class FlakyTable(StandIn):
    """`fault_for` is given each operation's name and body, and may answer with one of FAULTS."""

    def __init__(self, url):
        super().__init__()
        self._table, self._over = httpx2.Client(base_url=url), threading.Event()
        self.fault_for = lambda operation, body: None

    def __exit__(self, *_):
        self._over.set()
        super().__exit__()
        self._table.close()

    def read(self, content):
        return content

    def answer(self, path, headers, body, connection):
        fault = self.fault_for(headers["x-amz-target"].partition(".")[2], body)
        if fault == "dead connection":
            self._over.wait(5)
        elif fault != "500":
            response = self._table.post(path, content=body, headers=headers)
        if not fault:
            return response.status_code, {}, response.content
        if fault.startswith("500"):
            return 500, {}, {"__type": "com.amazonaws.dynamodb.v20120810#InternalServerError"}
        return 200, {}, _broken_off()


def _broken_off():
    yield b"{"
    raise Cut(cleanly=False)
