"""Which files make up a split GGUF model, and whether they belong together."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from qref.checkpoint.files import blame, visible_files
from qref.checkpoint.gguf.header import Header, integer_key
from qref.errors import QrefError
from qref.wording import some


class _Shard(NamedTuple):
    """What a file's name says: shard `number`, counted from 1, of `total`."""

    model: str
    number: int
    total: int

    @property
    def name(self) -> str:
        return f"{self.model}-{self.number:05}-of-{self.total:05}.gguf"


def _named_shard(path: Path) -> _Shard | None:
    match = re.fullmatch(r"(.*)-([0-9]{5})-of-([0-9]{5})\.gguf", path.name)
    return _Shard(match[1], int(match[2]), int(match[3])) if match else None


def only_model(folder: Path) -> Path:
    """A file of the one model in `folder`."""
    models: dict[object, Path] = {}
    for path in visible_files(folder, ".gguf"):
        shard = _named_shard(path)
        models.setdefault((shard.model, shard.total) if shard else path, path)
    paths = list(models.values())
    if len(paths) > 1:
        names = some([path.name for path in paths])
        raise QrefError(f"the folder holds {len(paths)} models, so name one file: {names}")
    return paths[0]


def shard_paths(path: Path) -> list[Path]:
    """Every file of the model that `path` belongs to, in order."""
    given = _named_shard(path)
    if given is None:
        return [path]
    present = {
        shard
        for shard in map(_named_shard, path.parent.iterdir())
        if shard and (shard.model, shard.total) == (given.model, given.total)
    }
    expected = [given._replace(number=number) for number in range(1, given.total + 1)]
    if missing := [shard.name for shard in expected if shard not in present]:
        raise QrefError(f"missing {len(missing)} of {given.total} shards: {some(missing)}")
    if extra := sorted(shard.name for shard in present.difference(expected)):
        raise QrefError(f"shards run from 1 to {given.total}, so there is an extra: {some(extra)}")
    return [path.with_name(shard.name) for shard in expected]


def check_shards(headers: Mapping[Path, Header]) -> None:
    """Hold each header to its file's name and to the other headers."""
    for path, header in headers.items():
        with blame(path):
            _check_place(_named_shard(path), header)
    if len(headers) > 1:
        _check_tensors(headers)


def _check_place(named: _Shard | None, header: Header) -> None:
    total = integer_key(header.metadata, "split.count", 0)  # merging shards leaves a 0 here
    number = integer_key(header.metadata, "split.no", 0) + 1
    stored = f"shard {number} of {total}" if total > 1 else "a whole model"
    if named is None and total > 1:
        ending = _Shard("", number, total).name
        raise QrefError(f"this is {stored}: to find the others, its name must end in {ending}")
    if named is not None and (named.number, named.total) != (number, max(total, 1)):
        raise QrefError(f"named as shard {named.number} of {named.total}, but it is {stored}")


def _check_tensors(headers: Mapping[Path, Header]) -> None:
    first = next(iter(headers))
    owners: dict[str, Path] = {}
    totals: dict[Path, int] = {}
    for path, header in headers.items():
        with blame(path):
            totals[path] = integer_key(header.metadata, "split.tensors.count", 0)
            if totals[path] != totals[first]:
                raise QrefError(
                    f"this shard is from a model of {totals[path]} tensors, "
                    f"but {first.name!r} is from one of {totals[first]}"
                )
            for tensor in header.tensors:
                if (owner := owners.setdefault(tensor.name, path)) != path:
                    raise QrefError(f"tensor {tensor.name!r} is also in {owner.name!r}")
    if len(owners) != totals[first]:
        with blame(first):
            raise QrefError(
                f"the model has {totals[first]} tensors, but its shards hold {len(owners)}: "
                "are they from different splits?"
            )
