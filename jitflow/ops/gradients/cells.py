"""Gradients of the fused recurrent cells."""

from __future__ import annotations

from jitflow.ops.gradients.terms import Applied, Forward, Gradients, Term, ops, rule, where


def _through_layer(x: Forward, hidden: Term, weights: Forward, dsums: Term) -> list[Term]:
    """Return the gradients of the four operands of `[x, hidden] @ weights + bias`."""
    dinputs = ops.MatMul(dsums, weights, transpose_b=True)
    dweights = ops.MatMul(ops.ConcatV2(x, hidden, 1), dsums, transpose_a=True)
    return [*ops.SplitV(dinputs, [x.shape[1], -1], 1, num_split=2).outputs(2), dweights, ops.Sum(dsums, 0)]


@rule("LSTMBlockCell")
def _lstm(node: Applied, *dys: Term) -> Gradients:
    x, old_state, hidden, weights, peep_in, peep_forget, peep_out, _ = node.inputs
    admit, state, forget, emit, candidate, squashed, _ = node.outputs
    dadmit, dstate, dforget, demit, dcandidate, dsquashed, dhidden = dys
    peeps, limit = node.attrs["use_peephole"], node.attrs["cell_clip"]
    demit = ops.SigmoidGrad(emit, demit + dhidden * squashed)
    dstate += ops.TanhGrad(squashed, dsquashed + dhidden * emit)
    dstate = dstate + demit * peep_out if peeps else dstate
    dstate = where(ops.Abs(state) < limit, dstate) if limit > 0 else dstate
    dadmit = ops.SigmoidGrad(admit, dadmit + dstate * candidate)
    dforget = ops.SigmoidGrad(forget, dforget + dstate * old_state)
    dsums = ops.ConcatV2(dadmit, ops.TanhGrad(candidate, dcandidate + dstate * admit), dforget, demit, 1)
    dx, dold_hidden, dweights, dbias = _through_layer(x, hidden, weights, dsums)
    dold_state = dstate * forget + dadmit * peep_in + dforget * peep_forget if peeps else dstate * forget
    dpeeps = [ops.Sum(each, 0) if peeps else None for each in (dadmit * old_state, dforget * old_state, demit * state)]
    return [dx, dold_state, dold_hidden, dweights, *dpeeps, dbias]


@rule("GRUBlockCell")
def _gru(node: Applied, dreset: Term, dupdate: Term, dcandidate: Term, dnew: Term) -> Gradients:
    x, hidden, gate_weights, weights, _, _ = node.inputs
    reset, update, candidate, _ = node.outputs
    dsums = ops.TanhGrad(candidate, dcandidate + dnew * (1 - update))
    dx, dkept, dweights, dbias = _through_layer(x, hidden * reset, weights, dsums)
    dreset = ops.SigmoidGrad(reset, dreset + dkept * hidden)
    dupdate = ops.SigmoidGrad(update, dupdate + dnew * (hidden - candidate))
    more_dx, dhidden, dgates, dgate_bias = _through_layer(x, hidden, gate_weights, ops.ConcatV2(dreset, dupdate, 1))
    return [dx + more_dx, dhidden + dkept * reset + dnew * update, dgates, dweights, dgate_bias, dbias]
