"""What the cases of `matmul` and `experts` share: their arithmetics, and the making of a call.

The subject of each is the format of its weights, and the variant is the arithmetic.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from qref.conformance.case import Bound, Call, Case, Operation
from qref.conformance.generator import Generator
from qref.formats import Format
from qref.numerics import FLOAT16, FLOAT32, TENSOR_CORES

Arguments: TypeAlias = dict[str, Any]

_INPUTS = {"matmul": ("x", "w"), "experts": ("x", "ids", "weights", "bank", "glu")}


class Product(NamedTuple):
    """A case before its format and arithmetic are chosen.

    `make` takes the format and a generator. The result is float32, which shows every bit, unless
    it gives another `dtype`, or None for the operation's default.
    """

    name: str
    purpose: str
    make: Callable[[Any, Generator], Arguments]
    is_exact: bool = False  # every order of summation gives one answer, so there is no bound
    large: bool = False


def arithmetics_of(format: Format, on_every_tensor_core: bool = False) -> list[str]:
    usual = ["ieee", "int8", "sm90"] if format.int8_group else ["ieee", "sm90"]
    return [*usual, "sm75", "sm80", "sm100"] if on_every_tensor_core else usual


def cases_of(
    operation: Operation,
    format: Format,
    arithmetic: str,
    products: Iterable[Product],
    bounds: Callable[[Call], Sequence[Bound]],
) -> Iterator[Case]:
    def call(product: Product, generator: Generator) -> Call:
        return call_of(operation.name, arithmetic, product.make(format, generator))

    for product in products:
        yield Case(
            operation,
            format.name,
            arithmetic,
            product.name,
            product.purpose,
            partial(call, product),
            large=product.large,
            bounds=None if product.is_exact else bounds,
        )


def call_of(operation: str, arithmetic: str, arguments: Arguments) -> Call:
    options = {**arguments, "arithmetic": arithmetic}
    inputs = {name: options.pop(name) for name in _INPUTS[operation]}
    if arithmetic in TENSOR_CORES and inputs["x"].dtype == FLOAT32:
        options.setdefault("compute_dtype", FLOAT16)
    if (dtype := options.pop("dtype", FLOAT32)) is not None:
        options["dtype"] = dtype
    return Call(inputs, options)
