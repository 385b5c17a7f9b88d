from flowengine import Call, Engine, ExecuteState, StaticFlowService


def test_one_unnamed_flow_does_not_begin_the_run_of_another(store_url):
    calls = []
    mine, theirs = (StaticFlowService(Call(name, calls.append, name)) for name in ("mine", "theirs"))
    with Engine(store_url) as engine:
        engine.start(mine, id="run")
    with Engine(store_url, [theirs]) as engine:
        engine.work(until_idle=True)
        assert "no name" in engine.get("run").reason
    with Engine(store_url, [mine]) as engine:
        engine.work(until_idle=True)
        assert (engine.get("run").state, calls) == (ExecuteState.COMPLETE, ["mine"])
