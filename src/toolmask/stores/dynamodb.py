"""Steps and entries in a DynamoDB table. docs/gateway.md gives the item format."""

import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise

from botocore.exceptions import ClientError

from toolmask.aws import aws_client, error_code, explained
from toolmask.core.errors import LimitError
from toolmask.core.json_data import Json
from toolmask.core.store import RECENT_STEPS, Step

FORMAT_VERSION = 3
_SECONDS = 1  # For each try. A connection may have died while Lambda was frozen.
# A counter keeps the tokens of its last additions, so that one which is sent again is refused.
_TOKENS = [f"t{number}" for number in reversed(range(32))]
_SHIFT = ", ".join(f"{old} = if_not_exists({new}, :none)" for old, new in pairwise(_TOKENS))
_IS_NEW = f"NOT (:token IN ({', '.join(_TOKENS)}))"
_ADDED_SINCE_FORMAT_1: Json = {
    "sent_at": {"N": "0"},
    "model": {"S": ""},
    "reason": {"S": ""},
    "wanted": {"L": []},
    "stale_thinking": {"BOOL": False},
    "policy": {"S": ""},
    "masked": {"BOOL": False},
    "setting": {"S": ""},
    "answer_id": {"S": ""},
    "request_id": {"S": ""},
    "sealed": {"B": b""},
}


class DynamoDbStore:
    def __init__(
        self, table: str, ttl_seconds: int, clock: Callable[[], float] = time.time
    ) -> None:
        self._table = table
        self._ttl_seconds = ttl_seconds
        self._clock, self._waiting = clock, threading.local()
        with explained(f"use the DynamoDB table {table}"):
            self._client = aws_client("dynamodb", _SECONDS)

    def add(self, key: str, step: Step) -> None:
        now = int(self._clock())
        item = {
            "id": {"S": key},
            "step": {"N": str(step.position)},
            "format": {"N": str(FORMAT_VERSION)},
            "turn": {"S": step.turn},
            "calls": _names(step.calls),
            "shown": _names(step.shown),
            "artifact": {"S": step.artifact},
            "sent_at": {"N": str(step.sent_at)},
            "model": {"S": step.model},
            "reason": {"S": step.reason},
            "wanted": _names(step.wanted),
            "stale_thinking": {"BOOL": step.stale_thinking},
            "policy": {"S": step.policy},
            "masked": {"BOOL": step.masked},
            "setting": {"S": step.setting},
            "answer_id": {"S": step.answer_id},
            "request_id": {"S": step.request_id},
            **({"sealed": {"B": step.sealed}} if step.sealed else {}),
            "expires_at": {"N": str(now + self._ttl_seconds)},
        }
        self._write(item)

    @contextmanager
    def together(self) -> Iterator[None]:
        self._waiting.items = items = dict[object, Json]()
        try:
            yield
        finally:
            del self._waiting.items
        batch = [{"PutRequest": {"Item": item}} for item in items.values()]
        if not batch:
            return
        try:
            answer = self._client.batch_write_item(RequestItems={self._table: batch})
            batch = answer.get("UnprocessedItems", {}).get(self._table, [])
        except ClientError as error:
            # One item may be too large, or the role may be older than this code.
            if error_code(error) not in ("ValidationException", "AccessDeniedException"):
                raise
        for each in batch:
            self._write(each["PutRequest"]["Item"])

    def _write(self, item: Json) -> None:
        if hasattr(self._waiting, "items"):
            self._waiting.items[item["id"]["S"], item["step"]["N"]] = item
            return
        try:
            self._client.put_item(TableName=self._table, Item=item)
        except ClientError as error:
            if "size has exceeded" in str(error):
                raise LimitError("the step is over DynamoDB's limit for an item") from error
            raise

    def steps(self, key: str, limit: int = RECENT_STEPS, position: int | None = None) -> list[Step]:
        bound = ("=", position) if position is not None else None
        return [*map(_step, self._query(key, limit, bound))]

    def put(self, key: str, position: int, content: bytes, seconds: int) -> None:
        item = {
            "id": {"S": key},
            "step": {"N": str(position)},
            "content": {"B": content},
            "expires_at": {"N": str(int(self._clock()) + seconds)},
        }
        self._write(item)

    def newest(self, key: str, limit: int, after: int = 0) -> list[tuple[int, bytes]]:
        items = self._query(key, limit, (">", after))
        return [(int(item["step"]["N"]), item["content"]["B"]) for item in items]

    def count(self, key: str, amount: int, seconds: int) -> int:
        update: Json = {"UpdateExpression": "ADD amount :amount SET expires_at = :end"}
        end = int(self._clock()) + seconds
        values = {":amount": {"N": str(amount)}, ":end": {"N": str(end)}}
        if amount:
            update["UpdateExpression"] += f", {_SHIFT}, {_TOKENS[-1]} = :token"
            update["ConditionExpression"] = _IS_NEW
            values |= {":token": {"S": secrets.token_urlsafe(9)}, ":none": {"S": "-"}}
        try:
            item = self._client.update_item(
                TableName=self._table,
                Key={"id": {"S": key}, "step": {"N": "0"}},
                ExpressionAttributeValues=values,
                ReturnValues="ALL_NEW",
                **update,
            )["Attributes"]
        except ClientError as error:
            if error_code(error) != "ConditionalCheckFailedException":
                raise
            return self.count(key, 0, seconds)
        return int(item["amount"]["N"])

    def _query(self, key: str, limit: int, bound: tuple[str, int] | None) -> list[Json]:
        items = self._client.query(
            TableName=self._table,
            KeyConditionExpression="id = :id" + (f" AND step {bound[0]} :step" if bound else ""),
            ExpressionAttributeValues={":id": {"S": key}}
            | ({":step": {"N": str(bound[1])}} if bound else {}),
            ScanIndexForward=False,
            Limit=limit,
            ConsistentRead=True,
        )["Items"]
        # DynamoDB goes on returning an expired item for up to a few days.
        now = self._clock()
        return [item for item in reversed(items) if int(item["expires_at"]["N"]) > now]


def _names(names: Iterable[str]) -> Json:
    return {"L": [{"S": name} for name in names]}


def _step(stored: Json) -> Step:
    item = _ADDED_SINCE_FORMAT_1 | stored
    return Step(
        position=int(item["step"]["N"]),
        turn=item["turn"]["S"],
        calls=tuple(name["S"] for name in item["calls"]["L"]),
        shown=tuple(name["S"] for name in item["shown"]["L"]),
        artifact=item["artifact"]["S"],
        sent_at=int(item["sent_at"]["N"]),
        model=item["model"]["S"],
        reason=item["reason"]["S"],
        wanted=tuple(name["S"] for name in item["wanted"]["L"]),
        stale_thinking=item["stale_thinking"]["BOOL"],
        policy=item["policy"]["S"],
        masked=item["masked"]["BOOL"],
        setting=item["setting"]["S"],
        answer_id=item["answer_id"]["S"],
        request_id=item["request_id"]["S"],
        sealed=item["sealed"]["B"],
    )
