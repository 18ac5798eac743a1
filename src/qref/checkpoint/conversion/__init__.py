"""A model's tensors by role, from either container. `spec/conversion.md` is the normative text.

    weights = Weights(qref.load(path))      # reads no tensor; refuses an unknown architecture
    weights.architecture.name               # llama.cpp's name for it, as in "qwen35moe"
    weights.sizes                           # heads, kv_heads, head, and the delta layer's heads
    weights.widths                          # of the vocabulary and the MLPs, where stated
    weights.layers                          # how many, without the prediction blocks after them
    weights.get("embedding")                # a QTensor, or None; "output" is absent where tied
    weights.get("query", 3)                 # of layer 3; its bias is "query_bias"
    weights.get("expert_gate", 3)           # [experts, out, in], however the file keeps them
    weights.bank(3), weights.bank(3, "shared")   # as an ExpertBank, or None
    weights.original("decay", 3)            # with the converter's transforms undone: A_log
    weights.unclaimed                       # the names of the tensors that have no role

`names.ROLES` lists the roles. `get` splits what is fused and stacks experts, and otherwise gives a
tensor in its container's convention, which is the one that `Rope.from_config` and
`Norm.from_config` describe for that container. Only the delta layer's tensors ("decay" and
"delta_*") differ in ways that no config tells, so read those through `original`. `transforms` says
what a GGUF file's tensor has been through, and each transform has `apply` and `undo`.

Nothing is cached. Rows stay packed, and are copied only to reorder, split or stack them.
"""

from qref.checkpoint.conversion.weights import Weights

__all__ = ["Weights"]
