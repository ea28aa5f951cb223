"""`/v1/models`, in a form that both OpenAI's and Anthropic's SDKs read."""

from toolmask.core.json_data import Json


def model_entry(known: Json) -> Json:
    usual = {"object": "model", "created": 0, "owned_by": "toolmask", "type": "model"}
    return usual | {"display_name": known["id"], "created_at": "1970-01-01T00:00:00Z"} | known


def model_list(entries: list[Json]) -> Json:
    ids = [entry["id"] for entry in entries] or [None]
    listed = {"object": "list", "data": [*map(model_entry, entries)]}
    return listed | {"has_more": False, "first_id": ids[0], "last_id": ids[-1]}


def listed_models(reply: Json) -> list[Json]:
    return [entry | {"id": str(entry["id"])} for entry in reply["data"]]
