"""Whatever several users do, nothing leaks, nothing fails and no thinking is lost.

`python -m benchmarks.many_users` plays the same for as long as it is asked to.
"""

import pytest

from tests.support.worlds import OTHER_CARRIERS, SERVICES, world


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("upstream", SERVICES)
def test_users_on_one_key(serve, upstream, seed):
    with world(seed, upstream) as played:
        played.play(100)
    assert played.checked["appended calls"] > 10


@pytest.mark.parametrize(("upstream", "carrier"), OTHER_CARRIERS)
def test_users_on_one_key_with_another_carrier(serve, upstream, carrier):
    with world(0, upstream, carrier=carrier) as played:
        played.play(100)
    assert played.checked["dispatcher calls" if carrier == "call_tool" else "appended calls"] > 10


@pytest.mark.parametrize("upstream", SERVICES)
def test_users_on_one_key_with_dynamodb(serve, ministack, upstream):
    with world(100, upstream, ministack) as played:
        played.play(100)
    assert played.checked["appended calls"] > 10
