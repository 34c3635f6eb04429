"""Well-known programs, written as for NumPy, each with arguments to call it with."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

PROGRAMS = {}

_rng = np.random.default_rng(7)
VECTOR, INTEGERS = _rng.normal(size=9), _rng.integers(0, 20, 9)
MATRIX = _rng.normal(size=(4, 4))
POSITIVE = MATRIX @ MATRIX.T + 4 * np.eye(4)
POINTS = np.concatenate([_rng.normal(size=(6, 2)), _rng.normal(size=(6, 2)) + 5])
GRAPH = np.where(_rng.random((5, 5)) < 0.5, _rng.integers(1, 9, (5, 5)), 0)


def program(*args):
    def register(function):
        PROGRAMS[function.__name__] = function, args
        return function

    return register


@program(np.sort(INTEGERS), int(INTEGERS[3]))
def binary_search(items, wanted):
    low, high = 0, len(items) - 1
    while low <= high:
        middle = (low + high) // 2
        if items[middle] == wanted:
            return middle
        elif items[middle] < wanted:
            low = middle + 1
        else:
            high = middle - 1
    return -1


@program(1071, 462)
def euclid(a, b):
    while b:
        a, b = b, a % b
    return a


@program(27)
def collatz(n):
    steps = 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


@program(7, 45, 1009)
def modular_power(base, exponent, modulus):
    result = 1
    while exponent > 0:
        if exponent & 1:
            result = result * base % modulus
        base = base * base % modulus
        exponent >>= 1
    return result


@program(40)
def sieve(n):
    is_prime = np.ones(n + 1, dtype=bool)
    is_prime[:2] = False
    for p in range(2, int(math.sqrt(n)) + 1):
        if is_prime[p]:
            is_prime[p * p :: p] = False
    return np.nonzero(is_prime)[0]


@program(360)
def prime_factors(n):
    factors, d = [], 2
    while d * d <= n:
        while n % d == 0:
            factors.append(d)
            n //= d
        d += 1
    if n > 1:
        factors.append(n)
    return factors


@program(VECTOR)
def insertion_sort(x):
    for i in range(1, len(x)):
        key, j = x[i], i - 1
        while j >= 0 and x[j] > key:
            x[j + 1] = x[j]
            j -= 1
        x[j + 1] = key


def _partition(x, low, high):
    pivot, i = x[high], low
    for j in range(low, high):
        if x[j] < pivot:
            x[i], x[j] = x[j], x[i]
            i += 1
    x[i], x[high] = x[high], x[i]
    return i


@program(VECTOR)
def quicksort(values):
    x, stack = values.copy(), [(0, len(values) - 1)]
    while stack:
        low, high = stack.pop()
        if low < high:
            p = _partition(x, low, high)
            stack.append((low, p - 1))
            stack.append((p + 1, high))
    return x


@program(np.sort(VECTOR[:4]), np.sort(VECTOR[4:]))
def merge(a, b):
    out = np.empty(len(a) + len(b), a.dtype)
    i = j = 0
    while i < len(a) or j < len(b):
        if j == len(b) or (i < len(a) and a[i] <= b[j]):
            out[i + j] = a[i]
            i += 1
        else:
            out[i + j] = b[j]
            j += 1
    return out


@program(VECTOR)
def kadane(x):
    best = current = x[0]
    for value in x[1:]:
        current = max(value, current + value)
        best = max(best, current)
    return best


@program(INTEGERS[:4] % 3, INTEGERS[4:] % 3)
def edit_distance(a, b):
    d = np.zeros((len(a) + 1, len(b) + 1), dtype=int)
    d[:, 0], d[0, :] = np.arange(len(a) + 1), np.arange(len(b) + 1)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            d[i][j] = min(d[i - 1][j] + 1, d[i][j - 1] + 1, d[i - 1][j - 1] + (a[i - 1] != b[j - 1]))
    return d[-1, -1]


@program(np.array([3, 4, 2]), np.array([4.0, 5.5, 3.0]), 7)
def knapsack(weights, values, capacity):
    best = np.zeros(capacity + 1)
    for weight, value in zip(weights, values, strict=True):
        for room in range(capacity, weight - 1, -1):
            best[room] = max(best[room], best[room - weight] + value)
    return best[capacity]


@program([1, 3, 4], 10)
def coin_change(coins, amount):
    fewest = [0] + [math.inf] * amount
    for total in range(1, amount + 1):
        for coin in coins:
            if coin <= total:
                fewest[total] = min(fewest[total], fewest[total - coin] + 1)
    return fewest[amount]


@program(INTEGERS)
def longest_increasing(x):
    lengths = [1] * len(x)
    for i in range(len(x)):
        for j in range(i):
            if x[j] < x[i]:
                lengths[i] = max(lengths[i], lengths[j] + 1)
    return max(lengths)


@program(GRAPH, 0)
def dijkstra(weights, source):
    n = weights.shape[0]
    distance, done = np.full(n, np.inf), np.zeros(n, bool)
    distance[source] = 0
    for _ in range(n):
        u = np.argmin(np.where(done, np.inf, distance))
        done[u] = True
        for v in range(n):
            if weights[u, v] and distance[u] + weights[u, v] < distance[v]:
                distance[v] = distance[u] + weights[u, v]
    return distance


@program(GRAPH)
def floyd_warshall(weights):
    d = np.where(weights > 0, weights, np.inf)
    np.fill_diagonal(d, 0)
    for k in range(len(d)):
        d = np.minimum(d, d[:, k, None] + d[None, k, :])
    return d


@program(GRAPH, 1)
def breadth_first(adjacent, start):
    level, queue = -np.ones(len(adjacent), int), [start]
    level[start] = 0
    while len(queue) > 0:
        u = queue.pop(0)
        for v in np.flatnonzero(adjacent[u]):
            if level[v] < 0:
                level[v] = level[u] + 1
                queue.append(v)
    return level


@program(6, np.array([[0, 1], [2, 3], [1, 3]]))
def union_find(n, edges):
    parent = np.arange(n)

    def find(x):
        while parent[x] != x:
            parent[x] = parent[parent[x]]
            x = parent[x]
        return x

    for a, b in edges:
        parent[find(a)] = find(b)
    return sum(1 for i in range(n) if parent[i] == i)


@program(np.log(np.full(4, 0.25)), MATRIX, POSITIVE, INTEGERS % 4)
def viterbi(start, transition, emission, seen):
    score, pointers = start + emission[:, seen[0]], []
    for symbol in seen[1:]:
        paths = score[:, None] + transition
        pointers.append(paths.argmax(axis=0))
        score = paths.max(axis=0) + emission[:, symbol]
    path = [score.argmax()]
    for back in reversed(pointers):
        path.append(back[path[-1]])
    return np.array(path[::-1])


@program(lambda x: x**3 - 2 * x - 5, lambda x: 3 * x**2 - 2, 2.0)
def newton(f, slope, x, tolerance=1e-12, most=50):
    for step in range(most):
        change = f(x) / slope(x)
        x -= change
        if abs(change) < tolerance:
            return x, step
    raise RuntimeError(f"no convergence after {most} steps")


@program(math.cos, 0, 3)
def bisection(f, a, b):
    assert f(a) * f(b) < 0, "the root is not bracketed"
    while b - a > 1e-3:
        middle = (a + b) / 2
        if f(a) * f(middle) <= 0:
            b = middle
        else:
            a = middle
    return (a + b) / 2


@program(0.0, 2.0, 10)
def simpson(a, b, n):
    h = (b - a) / n
    inner = sum((4 if i % 2 else 2) * math.exp(-((a + i * h) ** 2)) for i in range(1, n))
    return h / 3 * (math.exp(-a * a) + inner + math.exp(-b * b))


@program(MATRIX, VECTOR[:4])
def gaussian_elimination(a, b):
    n, m = len(b), np.hstack([a, b.reshape(-1, 1)])
    for k in range(n):
        p = k + np.argmax(np.abs(m[k:, k]))
        m[[k, p]] = m[[p, k]]
        for i in range(k + 1, n):
            m[i, k:] -= m[i, k] / m[k, k] * m[k, k:]
    x = np.zeros(n)
    for i in reversed(range(n)):
        x[i] = (m[i, -1] - m[i, i + 1 : n] @ x[i + 1 :]) / m[i, i]
    return x


@program(POSITIVE)
def cholesky(a):
    lower = np.zeros_like(a)
    for i in range(a.shape[0]):
        for j in range(i + 1):
            rest = a[i, j] - np.dot(lower[i, :j], lower[j, :j])
            lower[i, j] = np.sqrt(rest) if i == j else rest / lower[j, j]
    return lower


@program(POSITIVE, VECTOR[:4])
def conjugate_gradient(a, b):
    x = np.zeros_like(b)
    r = b - a @ x
    p = r.copy()
    while np.linalg.norm(r) > 1e-10:
        alpha = r @ r / (p @ a @ p)
        x += alpha * p
        new = r - alpha * (a @ p)
        p = new + (new @ new) / (r @ r) * p
        r = new
    return x


@program(POSITIVE)
def power_iteration(a):
    v, previous = np.ones(len(a)), None
    for _ in range(12):
        v = a @ v
        value = np.linalg.norm(v)
        v /= value
        if previous is not None and abs(value - previous) < 1e-2:
            break
        previous = value
    return value, v


@program(MATRIX, 5)
def heat_equation(start, steps):
    u, new = start.copy(), start.copy()
    for _ in range(steps):
        new[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        u, new = new, u
    return u


def _lorenz(state, sigma=10, rho=28, beta=8 / 3):
    x, y, z = state
    return np.array([sigma * (y - x), x * (rho - z) - y, x * y - beta * z])


@program(np.ones(3), 0.01, 6)
def runge_kutta(y, h, steps):
    path = [y]
    for _ in range(steps):
        k1 = _lorenz(y)
        k2 = _lorenz(y + h / 2 * k1)
        k3 = _lorenz(y + h / 2 * k2)
        y = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + _lorenz(y + h * k3))
        path.append(y)
    return np.stack(path)


@program(-0.75 + 0.3j, 30)
def mandelbrot(c, most):
    z = 0j
    for count in range(most):  # noqa: B007 - it is read after the loop
        if abs(z) > 2:
            break
        z = z * z + c
    else:
        count = most
    return count


@program((MATRIX > 0).astype(np.int8), 3)
def life(board, steps):
    for _ in range(steps):
        near = sum(np.roll(board, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1) if (i, j) != (0, 0))
        board = (near == 3) | ((board == 1) & (near == 2))
    return board


@program(POINTS, 2)
def k_means(points, k):
    centres = points[:k].copy()
    while True:
        labels = ((points[:, None] - centres) ** 2).sum(-1).argmin(1)
        moved = np.array([points[labels == j].mean(axis=0) for j in range(k)])
        if np.allclose(moved, centres):
            return centres, labels
        centres = moved


@program(3, 12)
def metropolis(seed, count):
    rng = np.random.default_rng(seed)
    x, accepted, samples = 0.0, 0, np.empty(count)
    for i in range(count):
        proposal = x + rng.normal(scale=0.8)
        if np.log(rng.random()) < (x**2 - proposal**2) / 2:
            x, accepted = proposal, accepted + 1
        samples[i] = x
    return samples, accepted / count


@program(np.zeros(2), _rng.normal(size=(4, 2)), _rng.random(4))
def hamiltonian(q, momenta, uniforms):
    def energy(q, p):
        return 0.5 * (q @ q + p @ p)

    chain = []
    for p, u in zip(momenta, uniforms, strict=False):
        new_q, new_p = q.copy(), p - 0.1 * q
        for step in range(10):
            new_q += 0.2 * new_p
            new_p -= (0.2 if step < 9 else 0.1) * new_q
        if u < np.exp(energy(q, p) - energy(new_q, new_p)):
            q = new_q
        chain.append(q)
    return np.array(chain)


class Belief(NamedTuple):
    mean: np.ndarray
    covariance: np.ndarray


@program(Belief(np.zeros(2), np.eye(2)), POINTS[:5])
def kalman(belief, readings):
    for z in readings:
        predicted = belief._replace(covariance=belief.covariance + 0.1 * np.eye(2))
        gain = predicted.covariance @ np.linalg.inv(predicted.covariance + np.eye(2))
        belief = Belief(predicted.mean + gain @ (z - predicted.mean), (np.eye(2) - gain) @ predicted.covariance)
    return belief


@dataclass
class Layer:
    weights: np.ndarray
    bias: float = 0.0

    def __call__(self, x):
        return 1 / (1 + np.exp(-(x @ self.weights + self.bias)))


@program(Layer(np.zeros(2, np.float32)), POINTS.astype(np.float32), np.repeat(np.float32([0, 1]), 6), 0.1, 5)
def logistic_regression(layer, x, y, rate, epochs):
    losses = []
    for _ in range(epochs):
        p = layer(x)
        losses.append(-np.mean(y * np.log(p) + (1 - y) * np.log(1 - p)))
        layer = Layer(layer.weights - rate * x.T @ (p - y) / len(y), layer.bias - rate * (p - y).mean())
    return layer, np.array(losses)


@program({"w1": MATRIX[:2], "w2": MATRIX[2]}, POINTS, POINTS.sum(1))
def adam(params, x, y):
    first, second = ({name: np.zeros_like(value) for name, value in params.items()} for _ in range(2))
    for t in range(1, 11):
        hidden = np.tanh(x @ params["w1"])
        error = hidden @ params["w2"] - y
        gradients = {"w1": x.T @ (np.outer(error, params["w2"]) * (1 - hidden**2)), "w2": hidden.T @ error}
        for name, g in gradients.items():
            first[name] = 0.9 * first[name] + 0.1 * g
            second[name] = 0.999 * second[name] + 0.001 * g * g
            params[name] -= 0.01 * first[name] / (1 - 0.9**t) / (np.sqrt(second[name] / (1 - 0.999**t)) + 1e-8)
    return np.mean(error**2)


@program(GRAPH, 0.85)
def page_rank(links, damping):
    n = len(links)
    moves = (links + 1e-3) / (links + 1e-3).sum(axis=1, keepdims=True)
    rank, change = np.full(n, 1 / n), np.inf
    while change > 1e-4:
        new = (1 - damping) / n + damping * rank @ moves
        rank, change = new, np.abs(new - rank).sum()
    return rank


@program(VECTOR.astype(np.float32))
def welford(x):
    count = mean = squares = 0
    for value in x:
        count += 1
        step = value - mean
        mean += step / count
        squares += step * (value - mean)
    return {"mean": mean, "variance": squares / (count - 1)}
