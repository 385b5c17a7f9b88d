"""Burr applications whose steps each add one to a counter, and save after it."""

from itertools import pairwise


def add(state):
    return state.update(n=state["n"] + 1)


async def add_async(state):
    return state.update(n=state["n"] + 1)


def builder_for(body, names):
    """Gives a function that begins an application, on a graph that is built once."""
    from burr.core import ApplicationBuilder, action
    from burr.core.graph import GraphBuilder

    actions = dict.fromkeys(names, action(reads=["n"], writes=["n"])(body))
    graph = GraphBuilder().with_actions(**actions).with_transitions(*pairwise(names)).build()

    def begin(persister, id=None, resume=False):
        builder = ApplicationBuilder().with_graph(graph).with_identifiers(id, "bench")
        if resume:
            builder = builder.initialize_from(persister, True, {}, names[0])
        else:
            builder = builder.with_state(n=0).with_entrypoint(names[0])
        return builder.with_state_persister(persister)

    return begin
