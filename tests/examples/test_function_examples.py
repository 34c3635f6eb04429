"""The examples of `@jf.function` give what their own Python gives."""

import numpy as np

from examples import decoding, sampler, search


async def test_the_search_stops_at_the_planted_document():
    arguments = search.VECTORS[70] + 0.1, np.arange(2000)
    found, cosine = await search.best_match(*arguments)
    assert found == 70
    np.testing.assert_allclose(cosine, (await search.best_match.__wrapped__(*arguments))[1], rtol=1e-5)


def test_the_sampler_finds_the_covariance():
    np.testing.assert_allclose(sampler.metropolis(1, 300), sampler.metropolis.__wrapped__(1, 300))
    np.testing.assert_allclose(np.cov(sampler.metropolis(0, 50_000).T), sampler.COVARIANCE, rtol=0.1)


async def test_the_decoder_streams_the_plain_generators_tokens():
    prompt = np.array([6, 12, 15, 23])
    tokens = [token async for token in decoding.decode(prompt, 20)]
    assert len(tokens) > 3
    assert tokens == [token async for token in decoding.decode.__wrapped__(prompt, 20)]
