import authorizer
import pytest

STAGE = "arn:aws:execute-api:us-east-1:000000000000:abc/prod"


def authorize(monkeypatch, token, key="right", header="Authorization"):
    authorizer._identify.cache_clear()
    monkeypatch.setattr(authorizer, "_own_key", lambda minute: key)
    monkeypatch.setenv("USAGE_IDENTIFIER", "meter")
    event = {"headers": {header: token}, "methodArn": f"{STAGE}/POST/v1/select"}
    return authorizer.handler(event, None)


@pytest.mark.parametrize(
    ("header", "token"), [("Authorization", "bearer right"), ("X-Api-Key", "right")]
)
def test_the_right_key_opens_the_whole_stage_and_is_metered(monkeypatch, header, token):
    answer = authorize(monkeypatch, token, header=header)
    assert answer["policyDocument"]["Statement"][0]["Resource"] == f"{STAGE}/*"
    assert answer["usageIdentifierKey"] == "meter"


@pytest.mark.parametrize(
    "token", ["right", "Basic right", "Bearer righ", "Bearer é", "Bearer meter"]
)
def test_anything_else_is_unauthorized(monkeypatch, token):
    with pytest.raises(PermissionError, match=r"^Unauthorized$"):
        authorize(monkeypatch, token)


def test_a_blanked_secret_admits_no_one(monkeypatch):
    with pytest.raises(PermissionError):
        authorize(monkeypatch, "Bearer ", key=" ")
