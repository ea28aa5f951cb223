"""A request or a whole answer, as the gateway carries it from one protocol to another."""

import json

from toolmask.models.profiles import ModelProfiles
from toolmask.protocols.bridge import Bridge, ModelCall
from toolmask.protocols.chat.view import CHAT
from toolmask.protocols.converse.view import CONVERSE
from toolmask.protocols.reply_bridge import ReplyBridge

PROFILES = ModelProfiles()


def bridge(body, source, target, model, **options):
    return Bridge(ModelCall(source, model, body, profile=PROFILES.of(model), **options), target)


def request_for(target, body, source, model, **options):
    return json.loads(bridge(body, source, target, model, **options).content)


def converse_request(body, model, **options):
    return request_for(CONVERSE, body, CHAT, model, **options)


def reply_for(body, source, target, model, reply):
    return ReplyBridge(bridge(body, source, target, model)).reply(json.dumps(reply).encode())[0]
