"""Has a model write requests for a catalog, each with the calls that would carry it out."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from pathlib import Path

from toolmask.core.errors import SetupError
from toolmask.core.json_data import compact_json
from toolmask.core.model import TextModel, Usage
from toolmask.core.progress import Progress
from toolmask.core.shapes import json_object
from toolmask.core.tokens import tokens
from toolmask.core.tool import Names, Tool
from toolmask.selection.text import PASSAGE_CHARS, words
from toolmask.selection.tool_index import ToolIndex
from toolmask.training.clustering import agglomerated

ANSWERS_FORMAT = 1
_TOOLS_PER_CATEGORY, _SAMPLES, _PLANS = 10, 10, 15
_TOKENS_PER_PLAN, _INDEX_CHARS, _AT_ONCE = 60, 20_000, 4
_HIGHEST_OVERLAP = 0.7
_BULLET = re.compile(r"^\s*([-*]|\d+[.)])\s+")
_PROMPT = """An assistant has these tools:
{index}

This time, think about these:
{tools}

Requests that users have made:
{samples}

Write {count} new, varied requests, as real users would put them, that each need at least one \
of those. After each, list every call that the assistant would make, in order, with the steps \
that the request does not mention, such as a look-up before or a file written after. Any of its \
tools may be used. Answer with one line for each, and nothing else:
request => tool_name tool_name"""


@dataclass
class Plans:
    calls: dict[str, Names] = field(default_factory=dict)
    """They are filed by request."""
    invalid_names: int = 0
    usage: Usage = field(default_factory=Usage)


class Imaginer:
    def __init__(
        self,
        tools: Sequence[Tool],
        catalog: ToolIndex,
        logged: Mapping[str, set[int]] | None = None,
    ) -> None:
        """`logged` has real requests, each with the rows of its tools, to show as samples."""
        self._catalog, self._samples = catalog, dict[str, list[str]]()
        # General tools first: they must outlast the cut, since plans of every kind need them.
        rows = sorted(range(catalog.size), key=lambda row: -catalog.kinds.general[row])
        index = " ".join(catalog.names[row] for row in rows)[:_INDEX_CHARS]
        for category in agglomerated(catalog.vectors, _TOOLS_PER_CATEGORY):
            like = (text for text, used in (logged or {}).items() if not used.isdisjoint(category))
            samples, own = [*like][:_SAMPLES], (tools[row] for row in category)
            prompt = _PROMPT.format(
                index=index,
                tools="\n".join(f"- {t.name}: {t.description[:PASSAGE_CHARS]}" for t in own),
                samples="\n".join(f"- {text}" for text in samples) or "(none yet)",
                count=_PLANS,
            )
            self._samples[prompt] = samples
        self.prompts = [*self._samples]

    def write(self, writer: TextModel, progress: Progress) -> Plans:
        plans, pool = Plans(), ThreadPoolExecutor(_AT_ONCE)
        asked = [(prompt, pool.submit(writer, prompt)) for prompt in self.prompts]
        try:
            for prompt, future in progress(asked, "Imagining"):
                answer, usage = future.result()
                plans.usage += usage
                self._take(answer, [*self._samples[prompt]], plans)
        finally:
            pool.shutdown(cancel_futures=True)
        return plans

    def _take(self, answer: str, alike: list[str], plans: Plans) -> None:
        for request, names in _parsed(answer):
            if request in plans.calls:
                continue
            valid = tuple(self._catalog.names[row] for row in self._catalog.rows(names))
            plans.invalid_names += len(names) - len(valid)
            if valid and all(_rouge(request, other) <= _HIGHEST_OVERLAP for other in alike):
                plans.calls[request] = valid
                alike.append(request)


def expected_usage(prompts: Sequence[str]) -> Usage:
    return Usage(sum(map(tokens, prompts)), len(prompts) * _PLANS * _TOKENS_PER_PLAN)


class KeptAnswers:
    """A model whose answers are kept in a file, so that a later run pays for none of them again."""

    def __init__(self, writer: TextModel, model: str, path: Path) -> None:
        self._writer, self._model, self._path = writer, model, path
        lines = path.read_text("utf-8", "replace").splitlines() if path.exists() else []
        entries = [entry for line in lines if (entry := json_object(line))]  # One may be cut.
        if any(entry.get("toolmask_imagined") != ANSWERS_FORMAT for entry in entries):
            raise SetupError(f"{path} has another format; upgrade toolmask, or move it away")
        self._answers = {entry["id"]: entry["answer"] for entry in entries}

    def lacks(self, prompt: str) -> bool:
        return self._id(prompt) not in self._answers

    def __call__(self, prompt: str) -> tuple[str, Usage]:
        if not self.lacks(prompt):
            return self._answers[self._id(prompt)], Usage()
        answer, usage = self._writer(prompt)
        if next(_parsed(answer), None):
            entry = {"toolmask_imagined": ANSWERS_FORMAT, "id": self._id(prompt), "answer": answer}
            try:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with self._path.open("ab", buffering=0) as file:
                    file.write(f"\n{compact_json(entry)}".encode())
            except OSError as error:
                raise SetupError(f"cannot write {self._path}: {error.strerror}") from error
        return answer, usage

    def _id(self, prompt: str) -> str:
        return hashlib.sha256(compact_json([self._model, prompt]).encode()).hexdigest()


def _parsed(answer: str) -> Iterator[tuple[str, list[str]]]:
    """Models add fences, numbers and remarks, and some answer in JSON whatever they are told."""
    for line in answer.splitlines():
        try:
            entry = json.loads(line.strip().rstrip(","))
            request, names = entry["request"].strip(), [*map(str, entry["tools"])]
        except (AttributeError, LookupError, TypeError, ValueError):
            request, _, calls = _BULLET.sub("", line).rpartition("=>")
            names = re.findall(r"[^\s,`]+", calls)
        if request.strip():
            yield request.strip()[:PASSAGE_CHARS], names


def _rouge(first: str, second: str) -> float:
    """ROUGE-L's F-measure, with difflib's matching blocks as the common subsequence."""
    return SequenceMatcher(None, words(first), words(second), autojunk=False).ratio()
