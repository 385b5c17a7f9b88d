"""Random flows fail, crash and are retried until they complete. Their effects must always balance."""

import random
from collections import defaultdict
from contextlib import suppress
from itertools import count

import pytest

from flowengine import Engine, ExecuteState, ForEachStep, ParallelStep, Retry, SequenceStep
from tests.durable.support import Cut, flow_of, step


class Gateway:
    """Honours idempotency keys, and makes trouble a few times."""

    def __init__(self, seed):
        self.random, self.names = random.Random(seed), count()
        self.charges, self.troubles, self.leaves = defaultdict(set), 8, []

    def trouble(self, kind, chance):
        if self.troubles > 0 and self.random.random() < chance:
            self.troubles -= 1
            raise kind

    def leaf(self, name, options):
        def charge(visit):
            self.trouble(ValueError, 0.2)
            self.charges[name].add(visit.idempotency_key)
            self.trouble(Cut, 0.05)
            return visit.idempotency_key

        def refund(visit):
            self.charges[name].clear()
            self.trouble(Cut, 0.05)

        self.leaves.append(name)
        return step(name, charge, undo=refund, undo_on_failure=True, **options)

    def any_step(self, depth):
        name, pick = f"s{next(self.names)}", self.random.choice
        options = pick([{}, {}, {"retry": Retry(2, delay=0)}])
        if depth == 0 or self.random.random() < 0.4:
            return self.leaf(name, options)
        options |= pick([{}, {}, {"undo": lambda visit: None, "undo_on_failure": pick([True, False])}])
        steps = [self.any_step(depth - 1) for _ in range(pick([1, 2, 3]))]
        return pick(
            [
                SequenceStep(name, *steps, **options),
                ParallelStep(name, *steps, limit=1, **options),
                ForEachStep(name, list(range(len(steps))), steps.__getitem__, **options),
                flow_of(*steps, name=name).with_options(**options),
            ]
        )


@pytest.mark.parametrize("seed", range(40))
def test_a_failed_run_leaves_no_effect_and_a_complete_one_has_each_once(clock, tmp_path, seed):
    gateway = Gateway(seed)
    flow = flow_of(*(gateway.any_step(2) for _ in range(3)))
    for _ in range(30):
        with suppress(Cut), Engine(tmp_path / "runs.db", clock=clock) as engine:
            state = engine.execute(flow, id="run").state
            if state is ExecuteState.COMPLETE:
                break
            if state is ExecuteState.FAIL:
                assert not any(gateway.charges.values())
                engine.retry("run")
        clock.advance(hours=1)
    assert state is ExecuteState.COMPLETE
    assert {name: len(gateway.charges[name]) for name in gateway.leaves} == dict.fromkeys(gateway.leaves, 1)
