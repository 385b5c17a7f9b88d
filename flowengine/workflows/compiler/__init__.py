"""Rewrites a function that pauses into one that can be entered again at any of its pauses.

The passes, in order: `source`, `pauses`, `refusals`, `lower`, `liveness`, `steer`, `emit`.
`closures` answers a question for `refusals`, and `helpers` and `effects` for `liveness`. `scopes` and `syntax`
serve them all.
"""

from flowengine.workflows.compiler.emit import emit
from flowengine.workflows.compiler.helpers import find_helpers
from flowengine.workflows.compiler.liveness import find_sites
from flowengine.workflows.compiler.lower import lower
from flowengine.workflows.compiler.pauses import Pauses
from flowengine.workflows.compiler.refusals import check_body, check_closure
from flowengine.workflows.compiler.source import Source
from flowengine.workflows.compiler.steer import steer
from flowengine.workflows.program import Program


def compile_workflow(source: Source) -> Program:
    """Compile a function, or raise `DefinitionError`. Uses up `source.tree`."""
    check_closure(source)
    pauses = Pauses(source)
    check_body(source, pauses)
    helpers = find_helpers(source)
    body = lower(source, pauses)
    sites = find_sites(source, body, helpers)
    code, helper_code = emit(source, steer(body), sites, helpers)
    return Program(
        function=source.function,
        code=code,
        helper_code=helper_code,
        helpers=frozenset(map(source.mangle, helpers)),
        sites=sites,
        names=frozenset(map(source.mangle, source.locals)),
        provisional=bool(pauses.provisional),
    )
