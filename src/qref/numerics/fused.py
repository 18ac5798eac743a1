"""The fused multiply-add, which NumPy lacks, and the dot product that is a chain of them."""

import numpy as np

from qref.errors import QrefError
from qref.numerics.casts import cast
from qref.numerics.dtypes import FLOAT16, FLOAT32, FLOATS, Array, bits_of
from qref.numerics.special import unify_nans

# Working on this many products at a time keeps them in the cache.
_PRODUCTS = 2**16


def fma(a: Array, b: Array, c: Array) -> Array:
    """float32 a * b + c, rounded once. The arguments broadcast, and are widened exactly."""
    a, b, c = np.asarray(a), np.asarray(b), np.asarray(c)
    for operand in (a, b, c):
        if operand.dtype not in FLOATS:
            raise QrefError(f"fma takes float32, float16 or bfloat16, not {operand.dtype}")
    with np.errstate(over="ignore", invalid="ignore"):
        return unify_nans(_add_product(a.astype(np.float64) * b.astype(np.float64), c))


def fma_chain(a: Array, b: Array, chain: Array) -> Array:
    """[M, K], [N, K], [M, N] -> float32 [M, N]: chain = fma(a[k], b[k], chain), k upwards."""
    a_columns = cast(np.ascontiguousarray(a.T), FLOAT32)[:, :, None]
    b_columns = cast(np.ascontiguousarray(b.T), FLOAT32)[:, None, :]
    if a.dtype == b.dtype == FLOAT16:
        # 11 bits times 11, between 2^-48 and 2^32, is exact in float32: there is nothing to fuse.
        chain = chain.copy()
        for a_column, b_column in zip(a_columns, b_columns, strict=True):
            chain += a_column * b_column
        return chain

    # Scratch is made once: fresh memory for each step would cost more than the arithmetic.
    step = max(min(_PRODUCTS // max(chain.size, 1), len(a_columns)), 1)
    products, sums = np.empty((2, step, *chain.shape))
    chains = np.empty((step + 1, *chain.shape), np.float32)
    chains[0] = chain
    for start in range(0, len(a_columns), step):
        a_run, b_run = (each[start : start + step] for each in (a_columns, b_columns))
        count = len(a_run)
        np.multiply(a_run.astype(np.float64), b_run.astype(np.float64), out=products[:count])
        _add_products(products[:count], sums[:count], chains[: count + 1])
        chains[0] = chains[count]
    return np.array(chains[0])


def _add_products(products: Array, sums: Array, chains: Array) -> None:
    """Set chains[k + 1] to `_add_product(products[k], chains[k])`, at a fraction of the cost.

    Rounding a sum to float64 and then to float32 can be wrong only if the first rounding lands
    halfway between two float32. So the chain runs that way, and just those sums are checked. If
    one is wrong, the steps are all taken again with care.

    products, sums: float64 [steps, M, N], the second only scratch. chains: [steps + 1, M, N].
    """
    for k, product in enumerate(products):
        chains[k + 1] = np.add(product, chains[k], out=sums[k])
    # A float64 has 29 bits more than a float32, and halfway they are a one and then zeros.
    is_halfway = np.left_shift(bits_of(sums), 64 - 29, out=bits_of(sums)) == 2**63
    # A subnormal float32 keeps fewer bits, so that test would miss its halfway points.
    is_subnormal = (chains[1:] <= 2**-126) & (chains[1:] >= -(2**-126))
    doubtful = np.flatnonzero(is_halfway | is_subnormal)
    if len(doubtful):
        right = _add_product(products.take(doubtful), chains.take(doubtful))
        if (bits_of(right) != bits_of(chains[1:].take(doubtful))).any():
            for k, product in enumerate(products):
                chains[k + 1] = _add_product(product, chains[k])


def _add_product(product: Array, addend: Array) -> Array:
    """Add to the product of two float32, which float64 holds exactly, and round once to float32.

    The float64 sum is itself rounded, and may land on a float32 tie that the true sum is not on.
    So it is rounded to odd, which keeps the side (see `casts`).
    """
    addend = addend.astype(np.float64)
    total = np.asarray(product + addend)
    # Knuth's two-sum: exactly what that addition lost, or NaN if the total is not finite.
    addend_kept = total - product
    lost = (product - (total - addend_kept)) + (addend - addend_kept)
    toward_zero = bits_of(total) - (lost * total < 0)
    odd = np.asarray(toward_zero | (np.abs(lost) > 0))
    return odd.view(np.float64).astype(np.float32)
