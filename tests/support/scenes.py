"""A stand-in that thinks and caches, with gateways in front of it that share a store."""

from itertools import cycle

from tests.support.agents import AGENTS, MessagesAgent
from tests.support.invariant import Transcripts
from tests.support.prompt_cache import PromptCache
from tests.support.samples import UNRELATED

OLDER, GPT = "us.anthropic.claude-sonnet-4-5-20250929-v1:0", "gpt-5.4"
SYSTEM = "Be kind. " * 900
FLAG = (UNRELATED, {"key": "beta", "environment": "staging", "enabled": True})
FAR, FARTHER = "lookup_employee", "convert_currency"


class Scene:
    def __init__(self, model, name, options, serve, clock, monkeypatch):
        self.model, self.name, self.options, self.clock = model, name, options, clock
        self._serve, self.replicas = serve, None
        model.thinks, model.cache, self.transcripts = True, PromptCache(clock), Transcripts(model)
        monkeypatch.setattr(model, "reply", self.transcripts.reply)

    def gateway(self, *options):
        return self._serve(*self.options, *options, clock=self.clock)

    def agent(self, kind=MessagesAgent, gateway=None, **settings):
        """If the scene has replicas, each step of the agent's goes to the next one."""
        settings = {"model": self.name} | settings
        hops = self.replicas and not gateway
        agent = kind(self.replicas[0] if hops else gateway or self.gateway(), **settings)
        agent.system, agent.replicas = SYSTEM, cycle(self.replicas) if hops else None
        if agent.model == OLDER and kind in (MessagesAgent, AGENTS["invoke"]):
            agent.fields["thinking"] = {"type": "enabled", "budget_tokens": 1024}
        else:
            agent.think()
        return agent

    @property
    def prompt(self):
        """All that the model last read."""
        return str(self.model.last.api.prompt())

    @property
    def thoughts(self):
        """How many of its earlier thoughts the model could last read."""
        return len(self.model.last.api.thoughts_read())

    def is_intact(self):
        assert (self.model.refusals, self.model.dropped, self.transcripts.broken) == ([], 0, [])
        return self.transcripts.checked > 0


def move(agent, gateway):
    agent.gateway = gateway
    agent.client = agent.connect(agent.key)
