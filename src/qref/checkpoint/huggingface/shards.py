"""Which safetensors files make up a model, and which arrays they hold."""

import re
from pathlib import Path

from qref.checkpoint.files import blame, visible_files
from qref.checkpoint.huggingface.safetensors import StoredArray, read_arrays
from qref.checkpoint.json_files import read_json
from qref.errors import QrefError
from qref.wording import some

_INDEX = "model.safetensors.index.json"
_SHARD = re.compile(r"(.*)-([0-9]{5})-of-([0-9]{5,6})\.safetensors")


def read_model(path: Path) -> tuple[list[Path], dict[str, StoredArray]]:
    """The files and arrays of the model that `path` is, is a shard of, or is the folder of."""
    folder = path if path.is_dir() else path.parent
    promised = _weight_map(folder / _INDEX)
    with blame(path):
        # ExLlamaV2 copies the original model's index, which lists none of the files it writes.
        present = visible_files(folder, ".safetensors") if path == folder else [path]
        if {file.name for file in present}.isdisjoint(promised.values()):
            promised = {}
        names = sorted(set(promised.values())) or _unindexed(path, folder)
        if missing := [name for name in names if not (folder / name).exists()]:
            raise QrefError(f"missing {len(missing)} of {len(names)} shards: {some(missing)}")
    arrays: dict[str, StoredArray] = {}
    for file in (folder / name for name in names):
        with blame(file):
            for name, stored in read_arrays(file).items():
                if (first := arrays.setdefault(name, stored)) is not stored:
                    raise QrefError(f"tensor {name!r} is also in {first.file.path.name!r}")
    for name, file_name in promised.items():
        if name not in arrays:
            with blame(folder / file_name):
                raise QrefError(f"{_INDEX} puts tensor {name!r} here, but no shard has it")
    return [folder / name for name in names], arrays


def _weight_map(index: Path) -> dict[str, str]:
    """The file of each tensor, or nothing if there is no index."""
    table = read_json(index)
    weight_map = {} if table is None else table.get("weight_map")
    with blame(index):
        if not isinstance(weight_map, dict):
            raise QrefError("weight_map is missing")
        for file in weight_map.values():
            if not isinstance(file, str) or not re.fullmatch(r"[^/\\\0]+", file):
                raise QrefError(f"weight_map must name files in its own folder, not {file!r}")
    return weight_map


def _unindexed(path: Path, folder: Path) -> list[str]:
    """Without an index, the names of shards say how many there are."""
    if path != folder:
        path.stat()  # a mistyped name is not a model with every shard missing
        return _with_siblings(path.name)
    names = [file.name for file in visible_files(folder, ".safetensors")]
    if "model.safetensors" in names:
        return ["model.safetensors"]
    model = _with_siblings(names[0])
    if set(names) - set(model):
        raise QrefError(f"the folder holds several models, so name one file: {some(names)}")
    return model


def _with_siblings(name: str) -> list[str]:
    if not (shard := _SHARD.fullmatch(name)):
        return [name]
    model, number, total = shard.groups()
    if not 1 <= int(number) <= int(total):  # counted from 0, which only an index can settle
        raise QrefError(f"{name!r} is not among shards 1 to {int(total)}, and there is no index")
    return [f"{model}-{n:05}-of-{total}.safetensors" for n in range(1, int(total) + 1)]
