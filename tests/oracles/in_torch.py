"""RoPE, norms, activations and scalings as a model in PyTorch computes them.

Each has qref's signature. The arithmetic is torch's, in real 16-bit tensors where a convention
rounds, and the frequencies come from transformers. Nothing of the reference is used.
"""

import numpy as np
import torch
import torch.nn.functional as F
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from qref.conformance.runtimes._torch_arrays import torch_dtype
from qref.conformance.runtimes.transformers.rotary import rope_config


def _tensor(array):
    return torch.from_numpy(array.astype(np.float32)).to(torch_dtype(array.dtype))


def _frequencies(rope, width, length):
    """float32 [width / 2], and the magnitude."""
    schedule, base, ones = rope.schedule, rope.base, [1.0] * (width // 2)
    if schedule == "ntk_alpha":
        schedule, base = "default", base * rope.factor ** (width / (width - 2))
    if schedule in ("default", "ntk"):
        plain = 1 / base ** (torch.arange(0, width, 2).float() / width)
        if schedule == "ntk":
            plain /= rope.factor ** (torch.arange(2, width + 1, 2) / width) ** rope.mixed_b
        return plain / torch.tensor(rope.divisors or ones), rope.attention_factor or 1
    frequencies, magnitude = ROPE_INIT_FUNCTIONS[schedule](rope_config(rope, width), seq_len=length)
    is_long = rope.long_attention_factor and length > rope.context
    return frequencies, rope.long_attention_factor if is_long else magnitude


def _by_axis(angles, rope):
    """[axes, tokens, pairs] -> [tokens, width], in the half-split order."""
    sections, own = list(rope.sections), angles[0].clone()
    if len(angles) > 1 and rope.layout in ("sectioned", "channels"):
        if rope.layout == "channels":
            angles, sections = torch.cat([angles, angles], -1), [2 * size for size in sections]
        own = torch.cat([part[axis] for axis, part in enumerate(angles.split(sections, -1))], -1)
        if rope.layout == "channels":
            return own
    elif len(angles) > 1:
        for axis in range(1, len(angles)):
            turns = slice(axis, len(angles) * sections[axis], len(angles))
            if rope.layout == "spatial_first":
                turns = slice(axis - 1, 2 * sections[0], 2)
            own[:, turns] = angles[axis][:, turns]
    return torch.cat([own, own], -1)


def rope(x, positions, rope, sequence_length=None):
    out, head = _tensor(x), x.shape[-1]
    width = rope.width or head
    turning = out[..., head - width :] if rope.trailing else out[..., :width]
    frequencies, magnitude = _frequencies(rope, width, sequence_length)
    places = torch.from_numpy(np.atleast_2d(positions).astype(np.float32))
    angles = _by_axis(places[..., None] * frequencies, rope)[:, None]
    cos, sin = angles.cos() * magnitude, angles.sin() * magnitude
    if rope.casts != "once":
        cos, sin = cos.to(out.dtype), sin.to(out.dtype)

    q = turning if rope.casts == "stepwise" else turning.float()
    first, second = q.chunk(2, -1) if rope.pairing == "half" else (q[..., 0::2], q[..., 1::2])
    partners = torch.cat([second, -first] if rope.reverse else [-second, first], -1)
    turned = torch.cat([first, second], -1) * cos + partners * sin
    if rope.pairing == "adjacent":
        turned = torch.stack(turned.chunk(2, -1), -1).flatten(-2)
    turning.copy_(turned)
    return out


def norm(x, weight, norm, bias=None, gate=None, dtype=None):
    return _norm(_tensor(x), weight, norm, bias, gate, torch_dtype(dtype or x.dtype))


def add_norm(x, residual, weight, norm, bias=None, dtype=None):
    total, kept = _tensor(x).float() + _tensor(residual).float(), torch_dtype(residual.dtype)
    if norm.residual == "clamped":
        total = total.clamp(-torch.finfo(kept).max, torch.finfo(kept).max)
    source = total if norm.residual == "unrounded" else total.to(kept)
    return _norm(source, weight, norm, bias, None, torch_dtype(dtype or x.dtype)), total.to(kept)


def _norm(x, weight, norm, bias, gate, dtype):
    def step(name, values):
        return values.to(dtype) if name in norm.rounds else values

    if not x.numel():
        return x.to(dtype)
    if weight is not None:
        gain = step("gain", _tensor(weight).float() + norm.weight_offset).float()
        gain = gain.repeat(x.shape[-1] // len(gain)) if gain.ndim == 1 else gain
    if gate is not None:
        gate = (F.silu if norm.gate == "silu" else torch.sigmoid)(_tensor(gate).float())
    x = (x * gain).to(dtype).float() if norm.weight_first else x.float()
    x = x * gate if norm.gate_first else x

    groups = x.unflatten(-1, (-1, norm.group_size or x.shape[-1]))
    if norm.kind == "layer":
        groups = F.layer_norm(groups, groups.shape[-1:], eps=norm.eps)
    elif norm.kind == "l2_floor":
        groups = F.normalize(groups, dim=-1, eps=norm.eps)
    else:
        squares = step("statistics", groups).pow(2)
        size = (torch.mean if norm.kind == "rms" else torch.sum)(squares, -1, keepdim=True)
        size = size + norm.eps
        groups = groups / size.sqrt() if norm.divide else groups * step("scale", size.rsqrt())
    x = step("normalized", groups.flatten(-2)).float()

    x = x * gain if weight is not None and not norm.weight_first else x
    x = x if bias is None else x + _tensor(bias)
    return (x if gate is None or norm.gate_first else step("weighted", x) * gate).to(dtype)


def _gelu(x):
    """Torch's own kernel. On x86 it prefers oneDNN's, which overflows from 2^127 on."""
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        return F.gelu(x)


def _xielu(x, alpha_p, alpha_n, beta, eps):
    below = (torch.expm1(torch.min(x, eps)) - x) * alpha_n + beta * x
    return torch.where(x > 0, alpha_p * x * x + beta * x, below)


def _capped(x, cap):
    return x if cap is None else torch.tanh(x / cap) * cap


def glu(gate, up, glu, dtype=None):
    dtype = torch_dtype(dtype or gate.dtype)
    working = dtype if glu.casts == "stepwise" else torch.float32
    g = _tensor(gate).to(working)
    if glu.sparsity is not None and g.numel():
        deviations = torch.tensor(glu.sparsity, dtype=working)
        g = F.relu(g - (g.mean(-1, True) + g.std(-1, correction=0, keepdim=True) * deviations))
    if glu.limit and not glu.limit_after:
        g = g.clamp(max=glu.limit)
    active = {
        "silu": F.silu,
        "swish": lambda g: _capped(g, glu.gate_softcap) * torch.sigmoid(g * glu.alpha),
        "gelu": _gelu,
        "gelu_tanh": lambda g: F.gelu(g, approximate="tanh"),
        "relu": F.relu,
        "relu2": lambda g: F.relu(g).square(),
        "sigmoid": torch.sigmoid,
        "xielu": lambda g: _xielu(g, *torch.tensor(glu.xielu, dtype=working)),
    }[glu.activation](g)
    if glu.limit_after:
        active = active.clamp(max=glu.limit)
    if up is None:
        return active.to(dtype)
    u = _tensor(up).to(working)
    u = u.clamp(-glu.limit, glu.limit) if glu.limit else u
    return (active * (_capped(u, glu.up_softcap) + glu.up_offset)).to(dtype)


def softcap(x, cap, casts, dtype=None):
    dtype = torch_dtype(dtype or x.dtype)
    return _capped(_tensor(x).to(dtype if casts == "stepwise" else torch.float32), cap).to(dtype)


def scale(x, factor, residual=None, dtype=None):
    dtype = torch_dtype(dtype or (x if residual is None else residual).dtype)
    x = _tensor(x)
    value = torch.tensor(factor.value, dtype=x.dtype) if factor.rounded else factor.value
    scaled = x / value if factor.divide else x * value
    return (scaled if residual is None else scaled.float() + _tensor(residual)).to(dtype)
