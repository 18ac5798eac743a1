"""What it takes to read one producer's checkpoints. `producers/gptq.py` is the example."""

from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, field
from typing import Any, TypeVar

from qref.checkpoint.huggingface.safetensors import StoredArray
from qref.errors import QrefError
from qref.formats import LayerFormat, QTensor
from qref.formats.options import DTYPE_NAMES
from qref.numerics import Array

T = TypeVar("T")


@dataclass(frozen=True)
class Settings:
    """A model's quantization settings: a table from each place that has one."""

    tables: Mapping[str, Mapping[str, Any]]
    _derived: dict[object, Any] = field(default_factory=dict, init=False, compare=False)

    def once(self, derive: Callable[["Settings"], T]) -> T:
        """`derive(self)`, or its error, worked out once for all the layers of a model."""
        if derive not in self._derived:
            try:
                self._derived[derive] = derive(self)
            except QrefError as error:
                self._derived[derive] = error
        result: T = self._derived[derive]
        if isinstance(result, QrefError):
            raise QrefError(*result.args)
        return result

    def get(self, kind: type, *spellings: str, default: Any = MISSING) -> Any:
        """A value of type `kind`, on which every place and every spelling must agree."""
        found = [
            (f"{key} in {place}", table[key])
            for place, table in self.tables.items()
            for key in spellings
            if table.get(key) is not None
        ]
        if not found:
            if default is MISSING:
                raise QrefError(f"the quantization settings do not give {spellings[0]}")
            return default
        for where, value in found:
            if not isinstance(value, kind) or (kind is int and isinstance(value, bool)):
                raise QrefError(f"{where} must be {kind.__name__}, not {type(value).__name__}")
            if value != found[0][1]:
                raise QrefError(f"{found[0][0]} is {found[0][1]!r}, but {where} is {value!r}")
        # Equal tables may differ in order. config.json sorts their keys, and a side file does not.
        return found[-1][1]

    def word(self, *spellings: str, default: Any = MISSING) -> str:
        """A string in lower case. Files differ in the case that they write it in."""

        def lowered(value: Any) -> Any:
            return value.lower() if isinstance(value, str) else value

        tables = {
            place: {key: lowered(table.get(key)) for key in spellings}
            for place, table in self.tables.items()
        }
        return str(Settings(tables).get(str, *spellings, default=default))


@dataclass(frozen=True)
class StoredLayer:
    """The arrays of one quantized layer, under their suffixes: "qweight", "weight.absmax"."""

    name: str
    arrays: Mapping[str, StoredArray]
    settings: Settings
    config: Mapping[str, Any]  # all of config.json

    def __contains__(self, part: str) -> bool:
        return part in self.arrays

    def __getitem__(self, part: str) -> Array:
        if part not in self.arrays:
            raise QrefError(f"its part {part} is missing; the layer has {', '.join(self.arrays)}")
        return self.arrays[part].array()

    def matrix_shape(self, part: str) -> tuple[int, int]:
        shape = self[part].shape
        if len(shape) != 2:
            raise QrefError(f"{part} must have two axes, not shape {list(shape)}")
        return shape[0], shape[1]

    def float_type(self, part: str) -> str:
        """How a format's name spells the part's dtype: "f16", "bf16" or "f32"."""
        dtype = self[part].dtype
        for word, name in DTYPE_NAMES.items():
            if dtype == name:
                return word
        raise QrefError(f"{part} must be float16, bfloat16 or float32, not {dtype}")

    def tensor(self, format: LayerFormat, *shape: int) -> QTensor:
        """The parts that `format` declares, which must have the dtypes and shapes it says."""
        parts = {part.name: self[part.name] for part in format.checked_parts(shape)}
        return QTensor(format, shape, parts)


@dataclass(frozen=True, kw_only=True)
class Producer:
    """A module in `producers/` registers one by defining it.

    methods: the values of `quant_method` that it reads.
    places: where else it keeps settings, as "file.json" or "file.json:key". If no `quant_method`
        is given anywhere, one of these being there is what selects it.
    flags: settings that select it likewise, if one is true.
    marks: name endings, as in ".qweight", that show a layer to be quantized.
    parts: the other endings that belong to such a layer, as in ".scales" or ".weight".
    packed_types: safetensors types that mark a ".weight" too, so that a lost scale is noticed.
    weight: the ending under which the layer is presented.
    needs_settings: False if its arrays say all there is to know.
    """

    methods: tuple[str, ...]
    read: Callable[[StoredLayer], QTensor]
    marks: tuple[str, ...]
    parts: tuple[str, ...] = ()
    places: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    packed_types: tuple[str, ...] = ()
    weight: str = ".weight"
    needs_settings: bool = True
