"""A FastAPI shop. Requests start and signal runs, and a worker in the app's lifespan drives them.

    pip install fastapi uvicorn
    uvicorn samples.order_api:app
    curl -X PUT localhost:8000/orders/17 --json '{"item": "lamp", "total": "240.00"}'
    curl -X POST localhost:8000/orders/17/approval --json '{"approved": true}'
    curl localhost:8000/orders/17

Runs are kept in orders.db. Set FLOWENGINE_STORE to a postgresql:// URL to run many copies on many machines.
"""

import asyncio
import os
from contextlib import asynccontextmanager
from datetime import timedelta
from decimal import Decimal
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException, Path, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from flowengine import (
    Delivery,
    Engine,
    Retry,
    RunConflict,
    RunNotFound,
    Signal,
    StaticFlowService,
    StaticFlowStep,
    StoreUnavailable,
)


class Order(BaseModel):
    item: str
    total: Decimal = Field(gt=0)


class Approval(BaseModel):
    approved: bool


async def decide(step):
    if not step.context["approval"].approved:
        step.finish("rejected")


async def charge(step):
    print(f"Charged {step.context['order'].total} with key {step.idempotency_key}")


async def ship(step):
    print(f"Shipped {step.context['order'].item}")
    return "shipped"


def is_large(context):
    return context["order"].total > 100


fulfil = StaticFlowService(
    Signal("approval", when=is_large, into="approval", timeout=timedelta(days=3)),
    StaticFlowStep("decide", decide, when=is_large),
    StaticFlowStep("charge", charge, retry=Retry(attempts=5), timeout=10),
    StaticFlowStep("ship", ship),
    name="fulfil",
)


@asynccontextmanager
async def lifespan(app):
    with Engine(os.environ.get("FLOWENGINE_STORE", "orders.db"), flows=[fulfil]) as engine:
        worker = asyncio.create_task(engine.work_async(signals=False))  # SIGTERM is the server's to handle.
        try:
            yield {"engine": engine}
        finally:
            engine.stop_work()  # Steps in flight may finish; their runs go on in another copy or at the next start.
            await worker


app = FastAPI(lifespan=lifespan)


async def engine_of(request: Request):
    return request.state.engine


Runs = Annotated[Engine, Depends(engine_of)]
OrderId = Annotated[str, Path(pattern=r"^[A-Za-z0-9_-]{1,64}$")]


def answer_with(status):
    return lambda request, error: JSONResponse({"detail": str(error)}, status)


app.add_exception_handler(RunNotFound, answer_with(404))
app.add_exception_handler(RunConflict, answer_with(409))
app.add_exception_handler(StoreUnavailable, lambda request, error: JSONResponse({"detail": "Try again"}, 503))


def describe(run):
    return {"id": run.id, "state": run.state.name, "waiting_for": run.waiting_for, "result": run.result}


@app.put("/orders/{id}", status_code=202)
async def place_order(id: OrderId, order: Order, engine: Runs):
    """The client picks the id, so sending the request twice makes one order."""
    return describe(await engine.start_async(fulfil, {"order": order}, id=id))


@app.post("/orders/{id}/approval", status_code=202)
async def approve_order(id: OrderId, approval: Approval, engine: Runs):
    """The first verdict stands."""
    delivery = await engine.signal_async(id, "approval", approval, key="verdict")
    if delivery is Delivery.TOO_LATE:
        raise HTTPException(409, "The order has already ended")
    return {"delivery": delivery.name}


@app.get("/orders/{id}")
async def show_order(id: OrderId, engine: Runs):
    return describe(await engine.get_async(id))
