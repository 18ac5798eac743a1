"""One call's arrays on the device, and the launches for a slice of its tokens.

Kernels start early, and look up their experts and fetch their weights before they wait. They may,
because the first kernel of a slice starts only when everything before it is done.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from qref.arguments.experts import BankPlan
from qref.config.router import MAX_EXPERTS
from qref.launch import ceil_div
from qref.launch.rows import RowLayout
from qref.numerics import FLOAT32, FLOATS
from qref.numerics.dtypes import DType
from qref_cuda.ops.activation import launch_glu
from qref_cuda.ops.experts.schedule import Schedule, inner_of, pitch
from qref_cuda.ops.matmul.operands import Operands, Routing, read_bias
from qref_cuda.ops.rows import Rows
from qref_cuda.ops.weights import Transforms, place
from qref_cuda.runtime.arrays import ABSENT, Matrix
from qref_cuda.runtime.call import Call
from qref_cuda.runtime.compiler import Kernel
from qref_cuda.runtime.spelling import element_type

_SOURCE = "ops/experts/kernels.cu"
GROUP_PAIRS = Kernel(_SOURCE, "group_pairs", (MAX_EXPERTS,))
ADD_RESULTS = Kernel(_SOURCE, "add_results", (MAX_EXPERTS,))
_THREADS = 128


def weighing_kernel(dtype: DType) -> Kernel:
    return Kernel(_SOURCE, "weigh_inputs", (element_type(dtype),))


class ExpertLayer:
    """A call of `experts`, with its arrays placed and its scratch laid out."""

    def __init__(
        self,
        schedule: Schedule,
        x: Any,
        ids: Any,
        weights: Any,
        shared_logits: Any,
        out: Any,
        stream: Any,
        workspace: Any,
    ) -> None:
        self.schedule, self.plan = schedule, (plan := schedule.plan)
        banks = [plan.routed] if plan.shared is None else [plan.routed, plan.shared]
        stored = [array for bank in banks for array in bank.bank.arrays()]
        self.call = call = Call([x, ids, weights, shared_logits, *stored], out, stream)
        self.x, self.x_dtype = self._read(x, "x")
        self.ids, self.ids_dtype = self._read(ids, "ids")
        self.weights, self.weights_dtype = self._read(weights, "weights")
        self.logits, self.logits_dtype = self._read(shared_logits, "shared_logits")
        self.products = [self._products(bank) for bank in banks]
        self.out = call.output(plan.shape, plan.dtype).matrix("out")
        start = call.scratch(schedule.scratch_bytes, workspace)
        self.scratch = {name: start + offset for name, offset in schedule.offsets.items()}

    def run(self, tokens: range) -> None:
        plan, x = self.plan, self.x.take(tokens)
        routing = Routing(self.ids.take(tokens), self.ids_dtype.itemsize == 8, plan.experts)
        weights = _float_matrix(self.weights.take(tokens), self.weights_dtype)
        routed = self._rows("routed", len(tokens) * plan.top_k, FLOAT32)
        if plan.top_k:
            inputs = self._weighted(x, weights) if plan.weight_input else x
            tiles = _Tiles(self.call, self.schedule, self.scratch, routing)
            self._mlp(plan.routed, self.products[0], inputs, routed, tiles.multiply, tiles.routing)
        shared = ABSENT
        if plan.shared is not None:
            shared = self._rows("shared", len(tokens), FLOAT32)
            self._mlp(plan.shared, self.products[1], x, shared, self._multiply_shared, Routing())

        output_weights = _float_matrix(ABSENT) if plan.weight_input else weights
        logits = _float_matrix(self.logits.take(tokens), self.logits_dtype)
        no_bias = (0, 0)
        result = (*_float_matrix(self.out.take(tokens), plan.dtype), *no_bias)
        arguments = (*routing.ids_argument(), *output_weights, *routed, *shared, *logits, *result)
        blocks = (ceil_div(plan.hidden, 4 * _THREADS), len(tokens))
        self.call.launch(ADD_RESULTS, blocks, (_THREADS, 1), arguments, early=True)

    def _mlp(
        self,
        bank: BankPlan,
        products: dict[str, Operands],
        x: Matrix,
        out: Matrix,
        multiply: Callable[[str, Operands], None],
        routing: Routing,
    ) -> None:
        """out = down(glu(gate(x), up(x))), where `multiply` does a named weight's plain product."""

        def project(name: str, x: Matrix, out: Matrix) -> None:
            whole = replace(products[name], x=x, out=out, routing=routing)
            scratch = self.scratch["transformed"]
            inner_of(whole.plan).run(self.call, whole, scratch, partial(multiply, name))

        *first, _ = products
        address, sides = self.scratch["between"], []
        for name in first:
            side = _dense(address, out.rows, products[name].plan.columns, self.x_dtype)
            project(name, x, side)
            sides.append(side)
            address += side.rows * side.pitch
        inner = _dense(address, out.rows, products["down"].plan.width, self.x_dtype)

        def view(side: Matrix, first: int = 0, step: int = 1) -> Rows:
            size = self.x_dtype.itemsize
            layout = RowLayout(side.pitch // size, step)
            return Rows(side.address + first * size, layout, self.x_dtype)

        if bank.bank.gate_up is None:
            gate, up = view(sides[0]), view(sides[1]) if len(sides) == 2 else Rows()
        elif bank.bank.interleaved:
            gate, up = view(sides[0], 0, step=2), view(sides[0], 1, step=2)
        else:
            gate, up = view(sides[0]), view(sides[0], inner.width)
        launch_glu(self.call, bank.glu, inner.rows, gate, up, view(inner))
        project("down", inner, out)

    def _multiply_shared(self, name: str, operands: Operands) -> None:
        self.schedule.shared_rungs[name].run(self.call, operands, self.scratch["arranged"])

    def _weighted(self, x: Matrix, weights: tuple[int, ...]) -> Matrix:
        weighted = self._rows("weighted", x.rows * self.plan.top_k, self.x_dtype)
        blocks = (ceil_div(x.width, _THREADS), x.rows)
        kernel = weighing_kernel(self.x_dtype)
        self.call.launch(kernel, blocks, (_THREADS, 1), (*x, *weights, *weighted))
        return weighted

    def _rows(self, part: str, rows: int, dtype: DType) -> Matrix:
        return _dense(self.scratch[part], rows, self.plan.hidden, dtype)

    def _read(self, array: Any, what: str) -> tuple[Matrix, DType]:
        if array is None:
            return ABSENT, FLOAT32
        seen = self.call.read(array, what)
        return seen.matrix(what), seen.dtype

    def _products(self, bank: BankPlan) -> dict[str, Operands]:
        """Each weight's operands, still without x and out."""
        products = {}
        for name, plan in bank.products.items():
            w = place(self.call, plan.parts[0].tensor, plan.compute_dtype)
            bias = read_bias(self.call, bank.bank.projection(name)[1], f"{name}_bias")
            products[name] = Operands.of(plan, ABSENT, w, ABSENT, bias)
        return products


class _Tiles:
    """One slice's pairs in tiles. Each product keeps the last one's wherever they will do."""

    def __init__(
        self, call: Call, schedule: Schedule, scratch: dict[str, int], routing: Routing
    ) -> None:
        self.call, self.schedule, self.address = call, schedule, scratch["arranged"]
        tables = (
            (scratch["expert_of_tile"], scratch["pair_of_slot"]) if schedule.grouped else (0, 0)
        )
        self.routing = routing._replace(expert_of_tile=tables[0], pair_of_slot=tables[1])
        self.tile_size = 0
        self.contents: tuple[Kernel, Matrix] | None = None

    def multiply(self, name: str, operands: Operands) -> None:
        rung = self.schedule.rungs[name]
        count = self.schedule.tiles(rung, operands.out.rows)
        is_new, self.tile_size = rung.tokens != self.tile_size, rung.tokens
        if is_new and self.schedule.grouped:
            arguments = (*self.routing.argument(), count, self.tile_size)
            self.call.launch(GROUP_PAIRS, (1, 1), (MAX_EXPERTS, 1), arguments)
        contents = (rung.arranging_kernel(operands.plan, operands.format, True), operands.x)
        # Transformed inputs differ from weight to weight, although they lie in one place.
        if contents != self.contents or operands.transforms != Transforms():
            # Not early after a new routing: the kernels from here on read it before they wait.
            rung.arrange(self.call, operands, count, self.address, early=not is_new)
            self.contents = contents
        rung.multiply(self.call, operands, count, self.address)


def _float_matrix(values: Matrix, dtype: DType = FLOAT32) -> tuple[int, ...]:
    """A kernel's FloatMatrix."""
    return (*values, FLOATS.index(dtype))


def _dense(address: int, rows: int, width: int, dtype: DType) -> Matrix:
    return Matrix(address, rows, width, pitch(width, dtype.itemsize))
