import pytest

from tests.durable.support import fail, flow_of, step


def test_a_web_handler_can_return_a_listing_or_a_history(engine):
    encode = pytest.importorskip("fastapi.encoders").jsonable_encoder
    engine.execute(flow_of(step("ship", fail)), id="run")
    [run], [attempt] = encode(engine.list()), encode(engine.history("run"))
    assert (run["id"], run["state"]) == ("run", "FAIL")
    assert (attempt["path"], attempt["error"]) == (["ship"], "ValueError: no")
