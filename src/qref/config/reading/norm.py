"""What `Norm.from_config` does."""

from typing import Any

from qref.config import fields
from qref.config.norm import Norm
from qref.config.reading.settings import Settings, agreed, whole
from qref.config.reading.sources import read_settings
from qref.errors import QrefError

# Each role of a norm, and the role that it follows unless the family's table says otherwise.
_ROLES = {
    "input": None,
    "attention_output": "input",
    "mlp_output": "attention_output",
    "embedding": "input",
    "final": "input",
    "query": None,
    "key": "query",
    "value": None,
    "latent": None,
    "indexer": None,
    "heads": "input",
    "gated": None,
    "delta": None,
    "state": None,
    "streams": None,
    "other": "input",
}
_EPS_KEYS = (
    "rms_norm_eps", "layer_norm_eps", "layer_norm_epsilon", "layernorm_epsilon", "norm_eps",
    "norm_epsilon",
)  # fmt: skip


def norm_from(config: object, role: str) -> Norm:
    settings = read_settings(config)
    settings.check_readable("Norm")
    rule = _rule(settings, fields.choice("role", role, _ROLES))
    eps = rule.pop("eps", settings.family.eps)
    eps = _eps(settings, eps) if isinstance(eps, str) else eps
    if "group_size" in rule:
        rule["group_size"] = whole("a norm's group size", settings.quantity(rule["group_size"]))
    return Norm(eps=eps, **rule)


def _rule(settings: Settings, role: str) -> dict[str, Any]:
    """The table's fields for this role. One that is `like` another role starts from that one's."""
    norms = settings.family.norms
    source: str | None = role
    while source is not None and source not in norms:
        source = _ROLES[source]
    if source is None:
        raise QrefError(f"the family table has no {role} norm for {settings.name}")
    own = dict(norms[source])
    like = norms[own.pop("like")] if "like" in own else {}
    return {**like, **own}


def _eps(settings: Settings, key: str) -> float:
    """The family's default must not win over an eps that the file gives under another name."""
    eps = settings.require(key, fields.not_negative)
    if key in _EPS_KEYS and not settings.given(key, *settings.spellings.get(key, ())):
        agreed([(f"the default of {settings.prefix}{key}", eps), *settings.given(*_EPS_KEYS)])
    return eps
