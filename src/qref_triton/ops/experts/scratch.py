"""How many tokens go through the layer together, and the arrays that they need on the way."""

from dataclasses import replace

import torch

from qref.arguments.experts import BankPlan, ExpertsPlan
from qref.arguments.matmul import MatmulPlan
from qref.launch import ceil_div
from qref.launch.ladder import force_rung
from qref_triton.ops.matmul.product import product_bytes
from qref_triton.ops.matmul.scratch import fitting_columns, per_slice, staged
from qref_triton.ops.matmul.transforms import inner_plan, transform_layout
from qref_triton.runtime.arrays import torch_dtype
from qref_triton.runtime.launch import device
from qref_triton.runtime.workspace import Layout, size_of

# Scratch fits in this, unless a single token needs more.
MOST_BYTES = 512 * 2**20


def chunk_tokens(plan: ExpertsPlan, is_few: bool) -> int:
    """The tokens of a chunk. Its pairs fit the grid's y and z axes, and its scratch the limit."""
    tokens = max(min(plan.tokens, min(device().grid_limits) // max(plan.top_k, 1)), 1)
    while tokens > 1 and workspace_bytes(plan, is_few, tokens) > MOST_BYTES:
        tokens = ceil_div(tokens, 2)
    return tokens


def workspace_bytes(plan: ExpertsPlan, is_few: bool, tokens: int) -> int:
    """For chunks of `tokens`. The short one at the end may take a matmul kernel that needs more."""
    return max(size_of(chunk_layout(plan, is_few, n)) for n in (tokens, plan.tokens % tokens))


def chunk_layout(plan: ExpertsPlan, is_few: bool, tokens: int) -> Layout:
    """The arrays between steps. Each product in turn has "product" for its own."""
    pairs, x_dtype = tokens * plan.top_k, torch_dtype(plan.routed.products["down"].x_dtype)
    layout = _mlp_layout("routed", plan.routed, pairs)
    if plan.weight_input:
        layout["weighted"] = ((pairs, plan.hidden), x_dtype)
    if not is_few:
        layout["starts"] = ((plan.experts + 1,), torch.int32)
        layout["order"] = ((pairs,), torch.int32)

    needs = []
    for name, product in plan.routed.products.items():
        rows = pairs if name == "down" or plan.weight_input else tokens
        needs.append(size_of(product_layout(product, is_few, rows, pairs)))
    if plan.shared is not None:
        layout |= _mlp_layout("shared", plan.shared, tokens)
        with force_rung(None):
            products = (with_rows(product, tokens) for product in plan.shared.products.values())
            needs += map(product_bytes, products)
    return layout | {"product": ((max(needs),), torch.uint8)}


def product_layout(product: MatmulPlan, is_few: bool, rows: int, pairs: int) -> Layout:
    """`rows` of x in the arithmetic's terms, then every pair's chains or a slice of the bank.

    With a transform each pair has its own row of x, and the transform's arrays come last.
    """
    outer = transform_layout(product, pairs)
    product, rows = inner_plan(product), pairs if outer else rows
    experts, columns = (1, product.columns) if is_few else slice_shape(product)
    after = per_slice(with_rows(product, pairs), is_few, experts * columns)
    return staged(with_rows(product, rows), is_few) | after | outer


def slice_shape(product: MatmulPlan) -> tuple[int, int]:
    """How many experts are decoded together, and how many rows of each: all, unless only one."""
    fitting, columns = fitting_columns(product, is_few=False), max(product.columns, 1)
    return max(min(fitting // columns, product.batch), 1), min(fitting, columns)


def with_rows(product: MatmulPlan, rows: int) -> MatmulPlan:
    """The product of so many rows with one expert."""
    return replace(product, shape=(rows, product.columns), batch=1)


def _mlp_layout(role: str, plan: BankPlan, rows: int) -> Layout:
    *first, down = plan.products.values()
    x_dtype = torch_dtype(down.x_dtype)
    return {
        f"{role} sides": ((rows, sum(product.columns for product in first)), x_dtype),
        f"{role} inner": ((rows, down.width), x_dtype),
        f"{role} results": ((rows, down.columns), torch.float32),
    }
