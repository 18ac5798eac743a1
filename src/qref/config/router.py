"""Every way of choosing and weighting experts, as one value. See `spec/routing.md`."""

from dataclasses import dataclass

from qref.config import fields
from qref.errors import QrefError

SCORES = ("softmax", "sigmoid", "sqrt_softplus", "sparsemixer")
GROUP_RANKS = ("top2", "max")
MAX_EXPERTS = 1024  # a token's logits fit one thread block

_GROUPING = ("top_groups", "group_rank", "zero_dropped")


@dataclass(frozen=True, kw_only=True, repr=False)
class Router(fields.Convention):
    """How a token's logits become `top_k` experts and their weights."""

    experts: int
    top_k: int
    score: str = "softmax"
    logit_scale: float = 1.0
    softcap: float | None = None  # on the logits, after their scale
    choose_first: bool = False  # choose by logit, and then score only the chosen
    hashed: bool = False  # a table of token ids does the choosing
    groups: int = 1  # runs of neighbouring experts
    top_groups: int = 1  # how many of them a token may choose from
    group_rank: str = "top2"  # the sum of a group's best two, or its best
    zero_dropped: bool = False  # the other groups' experts compete with 0, not with -inf
    jitter: float = 0.0  # sparsemixer's: how near the best a logit must be to share its weight
    capacity: int | None = None  # how many tokens of one call an expert takes
    normalize: bool = False  # divide the weights by max(their sum + eps, floor)
    eps: float = 0.0
    floor: float = 0.0
    scale: float = 1.0  # the routed scaling factor

    def __post_init__(self) -> None:
        self._choose("score", SCORES)
        self._choose("group_rank", GROUP_RANKS)
        self._check(fields.size, "experts", "top_k", "groups", "top_groups")
        self._check(fields.size, "capacity", optional=True)
        self._check(fields.positive, "logit_scale", "scale")
        self._check(fields.positive, "softcap", optional=True)
        self._check(fields.not_negative, "jitter", "eps", "floor")
        self._check(fields.flag, "choose_first", "hashed", "zero_dropped", "normalize")
        if not self.normalize:
            self._refuse(["eps", "floor"], "without normalize")
        if self.score == "sparsemixer":
            self._refuse(["choose_first", "hashed", "groups"], "with sparsemixer")
        else:
            self._refuse(["jitter"], f"with {self.score}")
        if self.hashed:
            self._refuse(["groups"], "when a table chooses")
        if self.groups == 1:
            self._refuse(_GROUPING, "with one group")
        self._check_counts()

    @staticmethod
    def from_config(config: object, *, layer: int | None = None) -> "Router":
        """The router of a model's expert layers, from its config."""
        from qref.config.reading.router import router_from  # which imports this module

        return router_from(config, layer)

    def _check_counts(self) -> None:
        if self.experts > MAX_EXPERTS:
            raise QrefError(f"Router.experts is {self.experts}, past the limit of {MAX_EXPERTS}")
        if self.top_k > self.experts:
            raise QrefError(f"Router.top_k is {self.top_k}, and there are {self.experts} experts")
        if self.experts % self.groups:
            raise QrefError(f"Router.groups {self.groups} does not divide {self.experts} experts")
        if self.top_groups > self.groups:
            raise QrefError(f"Router.top_groups is {self.top_groups}, of only {self.groups} groups")
        if self.groups > 1 and self.groups == self.experts and self.group_rank == "top2":
            raise QrefError("Router.group_rank top2 needs at least two experts in a group")
        if self.top_k > (kept := self.experts // self.groups * self.top_groups):
            raise QrefError(f"Router.top_k is {self.top_k}, and its top groups hold {kept} experts")
