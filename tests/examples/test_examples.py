import asyncio

import numpy as np
import pytest

from tests.support.waiting import FOR_EVER, until

httpx = pytest.importorskip("httpx")
fetching_loop = pytest.importorskip("examples.fetching_loop")
service = pytest.importorskip("examples.service")


@pytest.fixture
async def client():
    async with (
        fetching_loop.serving(service.app) as url,
        httpx.AsyncClient(base_url=url, trust_env=False, timeout=60) as client,
    ):
        yield client


def decoded(letter, count):
    token, state, text = service.ALPHABET.index(letter), np.zeros(service.HIDDEN), ""
    for _ in range(count):
        state = np.tanh(service.embedding[token] + state @ service.recurrent / 8)
        token = np.argmax(state @ service.readout)
        text += service.ALPHABET[token]
    return text


def state():
    return service.app.state.session.dump_state()


async def test_concurrent_requests_get_their_own_scores_and_errors(client):
    rows = np.random.default_rng(0).standard_normal((12, 4))
    bodies = [*rows.tolist(), [1, 2, 3]]
    *good, bad = await asyncio.gather(*(client.post("/score", json={"features": body}) for body in bodies))
    expected = np.exp(np.tanh(rows @ service.first_layer) @ service.second_layer)
    np.testing.assert_allclose([each.json() for each in good], expected / expected.sum(1, keepdims=True), atol=1e-4)
    assert bad.status_code == 400
    assert "cannot feed 'features:0'" in bad.json()["error"]


async def test_the_decoder_gives_the_same_letters_both_ways(client):
    assert (await client.get("/generate?start=j&length=12")).text == decoded("j", 12)
    assert (await client.get("/last?start=j&length=12")).text == decoded("j", 12)[-1]


async def test_a_stream_stops_when_its_client_disconnects(client):
    async with client.stream("GET", f"/generate?start=a&length={FOR_EVER}") as response:
        pieces = response.aiter_text()
        assert (await anext(pieces))[0] == decoded("a", 1)
        assert "decoder" in (await client.get("/runs")).text
        await pieces.aclose()
    await until(lambda: state() == "0 runs in flight")


async def test_a_long_run_stops_when_its_client_disconnects(client):
    request = asyncio.create_task(client.get(f"/last?start=a&length={FOR_EVER}"))
    await until(lambda: "decoder" in state())
    request.cancel()
    await until(lambda: state() == "0 runs in flight")


async def test_the_loop_overlaps_its_requests_and_reports_one_that_fails():
    in_flight = []

    async def sent(_):
        in_flight.append(1)

    async def answered(_):
        in_flight.append(-1)

    hooks = {"request": [sent], "response": [answered]}
    async with (
        fetching_loop.serving(fetching_loop.store) as url,
        httpx.AsyncClient(base_url=url, trust_env=False, timeout=60, event_hooks=hooks) as client,
    ):
        scores = await fetching_loop.scores_of(client, range(24), most_requests=4)
        assert 1 < np.cumsum(in_flight).max() <= 4
        with pytest.raises(httpx.HTTPStatusError) as raised:
            await fetching_loop.scores_of(client, [1, 99], most_requests=1)
    np.testing.assert_allclose(scores, np.tanh(fetching_loop.ROWS[:24] @ fetching_loop.WEIGHTS).sum(1), atol=1e-4)
    assert "in iteration 1" in raised.value.__notes__[0]
