"""How far apart two models' predictions are."""

import numpy as np


def divergence(logits, others):
    """[positions, vocabulary] twice -> [positions]: KL(logits || others) in nats, in float64."""
    ours, theirs = _log_softmax(logits), _log_softmax(others)
    return (np.exp(ours) * (ours - theirs)).sum(axis=1)


def _log_softmax(logits):
    logits = logits.astype(np.float64)
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
