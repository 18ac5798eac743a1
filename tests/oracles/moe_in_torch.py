"""Routers and expert layers as PyTorch has them, with its own ties, sums and functions."""

import numpy as np
import torch
from torch.nn import functional as F

import qref
from oracles import in_torch
from qref.conformance.runtimes._torch_arrays import torch_dtype

SCORES = {
    "softmax": lambda x: x.softmax(-1),
    "sigmoid": torch.sigmoid,
    "sqrt_softplus": lambda x: F.softplus(x).sqrt(),
}


def tensor(array):
    """In float32, which holds every input exactly."""
    if isinstance(array, qref.QTensor):
        array = qref.dequantize(array, np.float32)
    return torch.from_numpy(np.array(array, np.float32))


def route(logits, router, bias=None, token_ids=None, table=None, expert_scale=None, dtype=None):
    shape = (*logits.shape[:-1], router.top_k)
    logits = tensor(logits).reshape(-1, router.experts) * router.logit_scale
    if router.softcap:
        logits = torch.tanh(logits / router.softcap) * router.softcap
    by_logit = router.choose_first or router.score == "sparsemixer"
    values = logits if by_logit else SCORES[router.score](logits)
    keys = values if bias is None else values + tensor(bias)
    if router.groups > 1:
        keys = _in_top_groups(keys, router)
    if router.hashed:
        ids = torch.tensor(table[token_ids.reshape(-1)]).long()
    else:
        ordered = router.score == "sparsemixer" or router.capacity is not None
        ids = keys.topk(router.top_k, sorted=ordered).indices

    weights = values.gather(1, ids)
    if router.score == "sparsemixer":
        weights = _sparsemixer(logits, ids, router.jitter)
    elif router.choose_first:
        weights = SCORES[router.score](weights)
    if router.capacity is not None:
        arrivals = F.one_hot(ids.T.flatten(), router.experts)
        places = (arrivals.cumsum(0) * arrivals).sum(1).reshape(ids.T.shape).T
        weights = weights * (places <= router.capacity)
    if router.normalize:
        weights = weights / (weights.sum(-1, keepdim=True) + router.eps).clamp(min=router.floor)
    weights = weights * router.scale
    if expert_scale is not None:
        weights = weights * tensor(expert_scale)[ids]
    return ids.int().reshape(shape), weights.numpy().astype(dtype or np.float32).reshape(shape)


def _in_top_groups(keys, router):
    grouped = keys.unflatten(1, (router.groups, -1))
    ranks = grouped.topk(2 if router.group_rank == "top2" else 1).values.sum(-1)
    kept = torch.zeros_like(ranks).scatter(1, ranks.topk(router.top_groups).indices, 1).bool()
    return grouped.masked_fill(~kept[..., None], 0 if router.zero_dropped else -np.inf).flatten(1)


def _sparsemixer(logits, ids, jitter):
    weights, remaining = [], logits
    for choice in ids.split(1, dim=1):
        best = logits.gather(1, choice)
        far = (best - logits) / logits.abs().clamp(min=best) > 2 * jitter
        weights.append(remaining.masked_fill(far, -np.inf).softmax(-1).gather(1, choice))
        remaining = remaining.scatter(1, choice, -np.inf)
    return torch.cat(weights, dim=1)


def experts(x, ids, weights, bank, glu, *, arithmetic, compute_dtype=None, dtype=None, **options):
    """Expert by expert, as transformers does, and not in the order of each token's ids."""

    def rounded(values, dtype):
        return values.to(torch_dtype(dtype)).float()

    def project(values, bank, name, expert):
        w, bias = (None if each is None else tensor(each)[expert] for each in bank.projection(name))
        if arithmetic == "int8":
            blocks = values.unflatten(1, (-1, 32))
            steps = (blocks.abs().amax(-1, keepdim=True) / 127).clamp(min=1e-37)
            values = ((blocks / steps).round() * steps).flatten(1)
        elif arithmetic != "ieee":
            values, w = (rounded(each, compute_dtype or x.dtype) for each in (values, w))
        return F.linear(values, w, bias)

    def mlp(values, bank, expert, glu):
        sides = [project(values, bank, name, expert) for name in bank.names[:-1]]
        if bank.gate_up is not None:
            (both,) = sides
            sides = [both[:, ::2], both[:, 1::2]] if bank.interleaved else both.chunk(2, dim=1)
        gate, up, *_ = *(side.numpy().astype(x.dtype) for side in sides), None
        return project(torch.as_tensor(in_torch.glu(gate, up, glu)).float(), bank, "down", expert)

    rows = tensor(x).reshape(-1, x.shape[-1])
    ids, weights = (tensor(each).reshape(-1, ids.shape[-1]) for each in (ids, weights))
    out = torch.zeros_like(rows)
    if shared := options.get("shared"):
        out = mlp(rows, shared, ..., options.get("shared_glu") or glu)
        if options.get("shared_logits") is not None:
            out *= tensor(options["shared_logits"]).sigmoid()
    for expert in ids.unique().int().tolist():
        tokens, slots = torch.where(ids == expert)
        weight = weights[tokens, slots, None]
        if options.get("weight_input"):
            result = mlp(rounded(rows[tokens] * weight, x.dtype), bank, expert, glu)
        else:
            result = mlp(rows[tokens], bank, expert, glu) * weight
        out.index_add_(0, tokens, result)
    return out.numpy().astype(dtype or x.dtype).reshape(x.shape)
