"""A web service that batches a model, streams a decoder's tokens, and stops a run when its client goes away.

    pip install fastapi uvicorn
    python examples/service.py 8000
    curl localhost:8000/score -H 'content-type: application/json' -d '{"features": [1, 0, 0, 1]}'
    curl -N 'localhost:8000/generate?start=a&length=100'

The weights are random, so the answers mean nothing. `jf.load_model` gives a trained model's callable in the same form.
"""

import asyncio
import sys
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Annotated, Any

import numpy as np
import uvicorn
from fastapi import Body, FastAPI, Query, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse, StreamingResponse

import jitflow as jf

ALPHABET = "abcdefghijklmnopqrstuvwxyz"
FEATURES, HIDDEN, CLASSES = 4, 32, 3
STATUS_OF_ERROR = {
    jf.errors.InvalidArgumentError: 400,
    jf.errors.ResourceExhaustedError: 429,
    jf.errors.UnavailableError: 503,
    jf.errors.DeadlineExceededError: 504,
}
CLIENT_WENT_AWAY = 499

random = np.random.default_rng(0)
first_layer, second_layer, embedding, recurrent, readout = (
    random.standard_normal(shape, np.float32)
    for shape in [(FEATURES, HIDDEN), (HIDDEN, CLASSES), (26, HIDDEN), (HIDDEN, HIDDEN), (HIDDEN, 26)]
)


def decode_step(count: jf.Tensor, token: jf.Tensor, state: jf.Tensor) -> tuple[jf.Tensor, jf.Tensor, jf.Tensor]:
    state = jf.tanh(jf.gather(embedding, token) + state @ (recurrent / 8))
    return count + 1, jf.argmax((state @ readout)[0]), state


with jf.Graph() as graph:
    features = jf.placeholder(jf.float32, [None, FEATURES], name="features")
    scores = jf.nn.softmax(jf.tanh(features @ first_layer) @ second_layer)

    start, length = jf.placeholder(jf.int64, [], name="start"), jf.placeholder(jf.int64, [], name="length")
    initial = np.int64(0), start, jf.zeros([1, HIDDEN])
    _, token, _ = jf.while_loop(lambda count, *_: count < length, decode_step, initial, name="decoder")


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    # It answers at once, and gets faster as the compiled code arrives.
    session = app.state.session = jf.Session(graph)
    app.state.score = session.make_callable(scores, [features]).batched(64, max_delay=0.005).with_options(timeout=30)
    yield
    await session.close(grace=5)


app = FastAPI(lifespan=lifespan)


@app.exception_handler(jf.errors.OpError)
async def report(_: Request, error: jf.errors.OpError) -> Response:
    return JSONResponse({"error": error.message}, STATUS_OF_ERROR.get(type(error), 500))


@app.post("/score")
async def score(features: Annotated[list[float], Body(embed=True)]) -> list[float]:
    return (await app.state.score([features]))[0].tolist()


Letter = Annotated[str, Query(alias="start", pattern="^[a-z]$")]
Count = Annotated[int, Query(alias="length", ge=0, lt=2**63)]


@app.get("/generate")
async def generate(letter: Letter, count: Count) -> Response:
    """Each letter as soon as it is decoded."""

    async def letters() -> AsyncIterator[str]:
        async with app.state.session.stream(token, {start: ALPHABET.index(letter), length: count}) as tokens:
            async for value in tokens:
                yield ALPHABET[value]

    return ClosingStream(letters(), media_type="text/plain")


class ClosingStream(StreamingResponse):
    """On a disconnect, Starlette leaves a suspended generator to the garbage collector. This closes it at once."""

    async def stream_response(self, send: Any) -> None:
        try:
            await super().stream_response(send)
        finally:
            await self.body_iterator.aclose()


@app.get("/last")
async def last(request: Request, letter: Letter, count: Count) -> Response:
    """Only the last letter, from one long run."""

    async def decode() -> Response:
        value = await app.state.session.run(token, {start: ALPHABET.index(letter), length: count})
        return PlainTextResponse(ALPHABET[value])

    return await while_connected(request, decode())


async def while_connected(request: Request, work: Coroutine[Any, Any, Response]) -> Response:
    """A server does not cancel a handler whose client has gone, so this listens for that."""

    async def cancel_on_disconnect() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        working.cancel()

    working, listening = asyncio.create_task(work), asyncio.create_task(cancel_on_disconnect())
    try:
        return await working
    except asyncio.CancelledError:
        if not listening.done():
            raise
        return Response(status_code=CLIENT_WENT_AWAY)
    finally:
        listening.cancel()


@app.get("/runs", response_class=PlainTextResponse)
async def runs() -> str:
    """For operators: what each run in flight is doing."""
    return app.state.session.dump_state()


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]) if sys.argv[1:] else 8000)
