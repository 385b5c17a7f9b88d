"""The forms that change a run. Each ends on the run's page, with what happened or what was wrong."""

import hashlib
from collections.abc import Awaitable, Callable, Mapping

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from flowengine import DefinitionError, Delivery, Engine, FlowError, RunConflict
from flowengine.durable import retry_targets
from flowengine.observe.values import from_json
from flowengine.ui import asking, run_page
from flowengine.ui.rendering import link, sentence, status_of

Action = Callable[[Engine, str, Mapping[str, str]], str]
"""Makes a change, and gives the name of the notice to show."""


def _form(action: Action) -> Callable[[Request], Awaitable[Response]]:
    def apply(request: Request, id: str, fields: Mapping[str, str]) -> Response:
        try:
            done = action(asking.engine_of(request), id, fields)
        except FlowError as error:
            refused = {"action": action.__name__, "fields": fields, "problem": sentence(error)}
            return run_page.show(request, id, status_of(error), refused)
        return RedirectResponse(link(request, "run", id=id, done=done), 303)

    async def endpoint(request: Request) -> Response:
        if request.app.state.read_only:
            raise HTTPException(403, "This dashboard is read-only.")
        return await run_in_threadpool(apply, request, asking.run_id(request), await asking.form(request))

    return endpoint


@_form
def signal(engine: Engine, id: str, fields: Mapping[str, str]) -> str:
    typed, text = fields.get("topic", ""), fields.get("payload", "").strip()
    if not typed.strip():
        raise DefinitionError("give the signal a topic")
    payload = from_json(text, "the payload") if text else None
    awaited = engine.inspect(id).topics
    topic = asking.meant(typed, awaited) or typed.strip()
    # A double click or a reload repeats the key, so that the run does not get the signal twice.
    key = "key" in fields and hashlib.sha256(repr((fields["key"], topic, text)).encode()).hexdigest()
    delivery = engine.signal(id, topic, payload, key=key or None)
    if delivery is Delivery.TOO_LATE:
        raise RunConflict("the run has ended, so the signal was not sent")
    return "duplicate" if delivery is Delivery.DUPLICATE else "sent" if topic in awaited else "kept"


@_form
def cancel(engine: Engine, id: str, _: Mapping[str, str]) -> str:
    if not engine.cancel(id):
        raise RunConflict("the run had already ended, so it was not cancelled")
    return "cancel"


@_form
def retry(engine: Engine, id: str, fields: Mapping[str, str]) -> str:
    text = fields.get("values", "").strip()
    values = from_json(text, "the box of locals") if text else {}
    if not isinstance(values, dict):
        raise DefinitionError('the locals must be a JSON object, such as {"postage": 3}')
    typed = fields.get("from_step", "")
    step = typed and (asking.meant(typed, retry_targets(engine.inspect(id))) or typed.strip())
    engine.retry(id, step or None, values=values, new_step="new_step" in fields)
    return "retry"
