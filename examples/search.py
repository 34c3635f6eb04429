"""A search that scores vectors from a slow store, with 32 look-ups in flight, and stops at the first good match.

python examples/search.py
"""

import asyncio

import numpy as np

import jitflow as jf

VECTORS = np.random.default_rng(0).standard_normal((2000, 64), np.float32)


@jf.op(jf.float32, shape=[64])
async def stored_vector(document_id):
    await asyncio.sleep(0.002)  # a database, or an HTTP request
    return VECTORS[document_id]


@jf.function
async def best_match(query, ids, good_enough=0.95):
    best, found = -np.inf, -1
    for document_id in jf.parallel(ids, 32):
        vector = await stored_vector(document_id)
        cosine = vector @ query / (np.linalg.norm(vector) * np.linalg.norm(query))
        if cosine > best:
            best, found = cosine, document_id
        if best > good_enough:
            break
    return found, best


if __name__ == "__main__":
    found, cosine = asyncio.run(best_match(VECTORS[1234] + 0.1, np.arange(len(VECTORS))))
    print(f"document {found}, with a cosine of {cosine:.3f}")
