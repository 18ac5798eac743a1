"""From safetensors arrays to tensors: each quantized layer's parts as one, the rest plain."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from qref.checkpoint.files import blame
from qref.checkpoint.huggingface.producer import Producer, Settings, StoredLayer
from qref.checkpoint.huggingface.producers import all_producers
from qref.checkpoint.huggingface.safetensors import StoredArray
from qref.checkpoint.huggingface.shards import read_model
from qref.checkpoint.json_files import read_json
from qref.checkpoint.tensors import Checkpoint, Reader, Refusal
from qref.errors import QrefError
from qref.formats import QTensor
from qref.formats.registry import plain_format_of

_COMMON_PLACES = (
    "config.json:quantization_config",
    "config.json:text_config:quantization_config",
    "config.json:compression_config",
)


def open_safetensors(path: Path, quantization: Mapping[str, Any] | None) -> Checkpoint:
    """The model that the safetensors file at `path` is or is a shard of, or that a folder holds."""
    files, arrays = read_model(path)
    folder = files[0].parent
    config = read_json(folder / "config.json") or {}
    tables = _tables(folder, config) if quantization is None else {"quantization=": quantization}
    settings = Settings(tables)
    with blame(path):
        producers = _chosen_producers(settings)

    owners: dict[str, tuple[str, Reader]] = {}  # for each array of a quantized layer, its tensor
    for producer in producers:
        for name, members in _layers(producer, arrays, has_settings=bool(tables)):
            if any(member in owners for member in members.values()):
                continue
            parts = {part: arrays[member] for part, member in members.items()}
            weight = name + producer.weight
            is_also_plain = weight in arrays and weight not in members.values()
            reader = _reader(producer, StoredLayer(name, parts, settings, config), is_also_plain)
            owners |= dict.fromkeys([*members.values(), weight], (weight, reader))
    readers = dict(owners.get(name) or (name, partial(_plain, arrays[name])) for name in arrays)
    return Checkpoint(tuple(file.absolute() for file in files), config, readers)


def _reader(producer: Producer, layer: StoredLayer, is_also_plain: bool) -> Reader:
    parts = ", ".join(layer.arrays)
    if producer.needs_settings and not layer.settings.tables:
        return Refusal(
            f"its parts ({parts}) have several readings, and no "
            "quantization settings say which: add config.json or pass quantization="
        )
    if is_also_plain:
        return Refusal(f"it is stored both plain and as {parts}")
    return partial(producer.read, layer)


def _tables(folder: Path, config: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """The settings in every place that any producer uses. `config` is config.json's contents."""
    own_places = (place for producer in all_producers() for place in producer.places)
    tables = {}
    for place in dict.fromkeys((*_COMMON_PLACES, *own_places)):
        file, *keys = place.split(":")
        table: Any = config if file == "config.json" else read_json(folder / file)
        for key in keys:
            table = table.get(key) if isinstance(table, dict) else None
        if table and not isinstance(table, dict):
            with blame(folder / file):
                raise QrefError(f"{keys[-1]} must be a JSON object, not {type(table).__name__}")
        if table:
            tables[place] = table
    return tables


def _chosen_producers(settings: Settings) -> list[Producer]:
    """Those that the settings select. Without settings, all: first those that need none."""
    if not settings.tables:
        return sorted(all_producers(), key=lambda producer: producer.needs_settings)
    method = settings.word("quant_method", default="")

    def is_chosen(producer: Producer) -> bool:
        if method:
            return method in producer.methods
        is_flagged = any(settings.get(bool, flag, default=False) for flag in producer.flags)
        return is_flagged or any(place in settings.tables for place in producer.places)

    chosen = list(filter(is_chosen, all_producers()))
    if not chosen:
        known = ", ".join(sorted({m for producer in all_producers() for m in producer.methods}))
        given = repr(method) if method else "missing"
        raise QrefError(f"quant_method is {given}, and qref reads {known}")
    return chosen


def _layers(
    producer: Producer, arrays: Mapping[str, StoredArray], has_settings: bool
) -> Iterator[tuple[str, dict[str, str]]]:
    """Each layer that bears the producer's marks, with the full name of each of its parts."""
    marked = [
        name.removesuffix(mark) for mark in producer.marks for name in arrays if name.endswith(mark)
    ]
    if has_settings:
        packed = (name for name, stored in arrays.items() if stored.type in producer.packed_types)
        marked += [name.removesuffix(".weight") for name in packed if name.endswith(".weight")]
    for layer in dict.fromkeys(marked):
        endings = (*producer.marks, *producer.parts)
        members = {ending[1:]: layer + ending for ending in endings if layer + ending in arrays}
        # Without settings, one array whose name happens to end so is no evidence.
        if has_settings or len(members) > 1 or not producer.needs_settings:
            yield layer, members


def _plain(stored: StoredArray) -> QTensor:
    """A scalar becomes a vector of one value."""
    array = stored.array()
    if format := plain_format_of(array.dtype):
        return QTensor(format, array.shape or (1,), {"data": array.reshape(-1)})
    raise QrefError(f"it is {array.dtype}, which is no format on its own")
