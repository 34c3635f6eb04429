"""The optimisers' update rules, each for one element. They serve NumPy kernels and emitted code alike.

A rule's parameters are the op's inputs, under TensorFlow's names and in its order. It returns the new values of those
that are variables, which come first. `grad` or `delta` is shaped like them, and the rest are scalars.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jitflow.ops.maths.primitives import Scalar as S
from jitflow.ops.maths.primitives import convert

Updated = tuple[S, ...]


class Rule(NamedTuple):
    update: Callable[..., Updated]
    variables: int
    has_sparse_form: bool = False
    has_ref_form: bool = True

    @property
    def inputs(self) -> tuple[str, ...]:
        code = self.update.__code__
        return code.co_varnames[: code.co_argcount]

    @property
    def gradient(self) -> int:
        return self.inputs.index("grad" if "grad" in self.inputs else "delta")

    @property
    def options(self) -> dict[str, Any]:
        return self.update.__kwdefaults__ or {}


RULES: dict[str, Rule] = {}


def _rule(name: str, variables: int, *, sparse: bool = True, ref: bool = True) -> Callable[[Any], Any]:
    return lambda update: RULES.setdefault(name, Rule(update, variables, sparse, ref)).update


def _sign(x: S) -> S:
    return convert(x > 0, x.dtype) - convert(x < 0, x.dtype)


def _shrunk(x: S, amount: S) -> S:
    return _sign(x) * np.maximum(abs(x) - amount, 0)


def _moved(average: S, towards: S, decay: S) -> S:
    return average + (towards - average) * (1 - decay)


def increment(var: S, delta: S) -> Updated:
    return (var + delta,)


def decrement(var: S, delta: S) -> Updated:
    return (var - delta,)


INCREMENT, DECREMENT = Rule(increment, 1), Rule(decrement, 1)


@_rule("GradientDescent", 1, sparse=False)
def gradient_descent(var: S, alpha: S, delta: S) -> Updated:
    return (var - delta * alpha,)


@_rule("ProximalGradientDescent", 1)
def proximal_gradient_descent(var: S, alpha: S, l1: S, l2: S, delta: S) -> Updated:
    return (_shrunk(var - delta * alpha, alpha * l1) / (1 + alpha * l2),)


@_rule("Momentum", 2)
def momentum(var: S, accum: S, lr: S, grad: S, momentum: S, *, use_nesterov: bool = False) -> Updated:
    accum = accum * momentum + grad
    return var - (grad * lr + accum * momentum * lr if use_nesterov else accum * lr), accum


@_rule("KerasMomentum", 2, ref=False)
def keras_momentum(var: S, accum: S, lr: S, grad: S, momentum: S, *, use_nesterov: bool = False) -> Updated:
    accum = accum * momentum - grad * lr
    return var + (accum * momentum - grad * lr if use_nesterov else accum), accum


@_rule("Adam", 3, sparse=False)
def adam(
    var: S,
    m: S,
    v: S,
    beta1_power: S,
    beta2_power: S,
    lr: S,
    beta1: S,
    beta2: S,
    epsilon: S,
    grad: S,
    *,
    use_nesterov: bool = False,
) -> Updated:
    m, v = _moved(m, grad, beta1), _moved(v, grad * grad, beta2)
    direction = grad * (1 - beta1) + beta1 * m if use_nesterov else m
    return var - direction * _unbiased_rate(lr, beta1_power, beta2_power) / (np.sqrt(v) + epsilon), m, v


def _unbiased_rate(lr: S, beta1_power: S, beta2_power: S) -> S:
    return lr * np.sqrt(1 - beta2_power) / (1 - beta1_power)


@_rule("AdamWithAmsgrad", 4, sparse=False, ref=False)
def amsgrad(
    var: S, m: S, v: S, vhat: S, beta1_power: S, beta2_power: S, lr: S, beta1: S, beta2: S, epsilon: S, grad: S
) -> Updated:
    m, v = _moved(m, grad, beta1), _moved(v, grad * grad, beta2)
    vhat = np.maximum(vhat, v)
    return var - m * _unbiased_rate(lr, beta1_power, beta2_power) / (np.sqrt(vhat) + epsilon), m, v, vhat


@_rule("AdaMax", 3, sparse=False)
def ada_max(var: S, m: S, v: S, beta1_power: S, lr: S, beta1: S, beta2: S, epsilon: S, grad: S) -> Updated:
    m, v = _moved(m, grad, beta1), np.maximum(beta2 * v, abs(grad))
    return var - lr / (1 - beta1_power) * (m / (v + epsilon)), m, v


@_rule("Adagrad", 2)
def adagrad(var: S, accum: S, lr: S, grad: S, *, update_slots: bool = True) -> Updated:
    return adagrad_with_epsilon(var, accum, lr, 0, grad, update_slots=update_slots)


@_rule("AdagradV2", 2)
def adagrad_with_epsilon(var: S, accum: S, lr: S, epsilon: S, grad: S, *, update_slots: bool = True) -> Updated:
    if update_slots:
        accum = accum + grad * grad
    return var - grad * lr / (np.sqrt(accum) + epsilon), accum


@_rule("ProximalAdagrad", 2)
def proximal_adagrad(var: S, accum: S, lr: S, l1: S, l2: S, grad: S) -> Updated:
    accum = accum + grad * grad
    return *proximal_gradient_descent(var, lr / np.sqrt(accum), l1, l2, grad), accum


@_rule("AdagradDA", 3)
def adagrad_dual_averaging(
    var: S, gradient_accumulator: S, gradient_squared_accumulator: S, grad: S, lr: S, l1: S, l2: S, global_step: S
) -> Updated:
    total, squares = gradient_accumulator + grad, gradient_squared_accumulator + grad * grad
    steps = convert(global_step, var.dtype)
    return -lr * _shrunk(total, steps * l1) / (l2 * steps * lr + np.sqrt(squares)), total, squares


@_rule("Adadelta", 3)
def adadelta(var: S, accum: S, accum_update: S, lr: S, rho: S, epsilon: S, grad: S) -> Updated:
    accum = _moved(accum, grad * grad, rho)
    update = np.sqrt(accum_update + epsilon) / np.sqrt(accum + epsilon) * grad
    return var - update * lr, accum, _moved(accum_update, update * update, rho)


@_rule("RMSProp", 3)
def rms_prop(var: S, ms: S, mom: S, lr: S, rho: S, momentum: S, epsilon: S, grad: S) -> Updated:
    ms = _moved(ms, grad * grad, rho)
    mom = mom * momentum + grad * lr / np.sqrt(ms + epsilon)
    return var - mom, ms, mom


@_rule("CenteredRMSProp", 4)
def centered_rms_prop(var: S, mg: S, ms: S, mom: S, lr: S, rho: S, momentum: S, epsilon: S, grad: S) -> Updated:
    mg, ms = _moved(mg, grad, rho), _moved(ms, grad * grad, rho)
    mom = mom * momentum + grad * lr / np.sqrt(ms - mg * mg + epsilon)
    return var - mom, mg, ms, mom


@_rule("Ftrl", 3)
def ftrl(
    var: S, accum: S, linear: S, grad: S, lr: S, l1: S, l2: S, lr_power: S, *, multiply_linear_by_lr: bool = False
) -> Updated:
    return shrinking_ftrl(
        var, accum, linear, grad, lr, l1, l2, 0, lr_power, multiply_linear_by_lr=multiply_linear_by_lr
    )


@_rule("FtrlV2", 3)
def shrinking_ftrl(
    var: S,
    accum: S,
    linear: S,
    grad: S,
    lr: S,
    l1: S,
    l2: S,
    l2_shrinkage: S,
    lr_power: S,
    *,
    multiply_linear_by_lr: bool = False,
) -> Updated:
    scale, divisor = (lr, 1) if multiply_linear_by_lr else (1, lr)
    new_accum = accum + grad * grad
    old_power, new_power = accum**-lr_power, new_accum**-lr_power
    linear = linear + (grad + 2 * l2_shrinkage * var) * scale - (new_power - old_power) / divisor * var
    var = -_shrunk(linear, l1 * scale) / (new_power / divisor + 2 * l2 * scale)
    return np.where(abs(linear) > l1 * scale, var, 0), new_accum, linear


@_rule("AddSign", 2, sparse=False)
def add_sign(var: S, m: S, lr: S, alpha: S, sign_decay: S, beta: S, grad: S) -> Updated:
    m = _moved(m, grad, beta)
    return var - lr * (alpha + sign_decay * _sign(grad) * _sign(m)) * grad, m


@_rule("PowerSign", 2, sparse=False)
def power_sign(var: S, m: S, lr: S, logbase: S, sign_decay: S, beta: S, grad: S) -> Updated:
    m = _moved(m, grad, beta)
    return var - lr * np.exp(logbase * sign_decay * _sign(grad) * _sign(m)) * grad, m
