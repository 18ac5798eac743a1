"""Split models, as the gguf package writes them and as downloads leave them."""

import resource
import shutil
from pathlib import Path

import pytest
from support import gguf_files as files
from support.gguf_files import entry, header, refusal, split_keys
from support.helpers import assert_same_bytes, random_tensor, weights

import qref
from qref.checkpoint.difference import diff
from qref.checkpoint.inspection import inspect

TENSORS = {f"blk.{n}.weight": random_tensor("q8_0", (3, 64), seed=n) for n in range(6)}


def split(folder, tensors=TENSORS, per_shard=2, **options):
    folder.mkdir(exist_ok=True)
    files.write(folder / "m.gguf", tensors, split_max_tensors=per_shard, **options)
    return sorted(folder.glob("m-*"))


@pytest.mark.parametrize("small_first_shard", [False, True])
def test_any_shard_or_the_folder_opens_the_whole(tmp_path, small_first_shard):
    shards = split(tmp_path / "model [q8]", small_first_shard=small_first_shard)
    assert len(shards) == 3 + small_first_shard
    for path in (*shards, shards[0].parent):
        model = qref.load(path)
        assert (list(model), list(model.files)) == (list(TENSORS), shards)
        assert model.metadata["general.architecture"] == "llama"
        for name, w in TENSORS.items():
            assert_same_bytes(model[name].parts["data"], w.parts["data"])


def test_shards_that_are_links_into_a_download_cache(tmp_path):
    shards = split(tmp_path / "snapshot")
    for number, shard in enumerate(shards):
        shard.symlink_to(shard.rename(tmp_path / f"blob{number}"))
    assert qref.load(shards[1])["blk.5.weight"].shape == (3, 64)


def test_a_missing_shard(tmp_path):
    first, second, third = split(tmp_path)
    first.unlink()
    for path in (second, third, tmp_path):
        assert f"missing 1 of 3 shards: '{first.name}'" in refusal(path)


def test_an_extra_shard(tmp_path):
    first, _, third = split(tmp_path)
    extra = shutil.copy(third, tmp_path / "m-00004-of-00003.gguf")
    for path in (first, extra, tmp_path):
        assert f"an extra: '{extra.name}'" in refusal(path)


def test_a_truncated_shard(tmp_path):
    first, second, _ = split(tmp_path)
    second.write_bytes(second.read_bytes()[:-100])
    assert refusal(first).startswith(f"'{second}': tensor 'blk.3.weight' needs")


@pytest.mark.parametrize(
    ("names", "keys", "cause"),
    [
        ("ab", split_keys(2, 3, 6), "named as shard 2 of 3, but it is shard 3 of 3"),
        ("ab", split_keys(1, 4, 6), "named as shard 2 of 3, but it is shard 2 of 4"),
        ("ab", [], "named as shard 2 of 3, but it is a whole model"),
        ("ab", split_keys(1, 3, 9), "this shard is from a model of 9 tensors"),
        (["blk.0.weight"], split_keys(1, 3, 6), "tensor 'blk.0.weight' is also in 'm-00001"),
    ],
)
def test_a_foreign_shard(tmp_path, names, keys, cause):
    first, second, _ = split(tmp_path)
    second.write_bytes(header([entry(name, (0,)) for name in names], keys))
    assert refusal(first).startswith(f"'{second}': {cause}")


def test_shards_of_two_splits_that_leave_a_tensor_out(tmp_path):
    first, second, _ = split(tmp_path)
    second.write_bytes(header([entry("blk.2.weight", (0,))], split_keys(1, 3, 6)))
    assert "has 6 tensors, but its shards hold 5" in refusal(first)


def test_a_renamed_shard(tmp_path):
    renamed = split(tmp_path)[1].rename(tmp_path / "part.gguf")
    assert "its name must end in -00002-of-00003.gguf" in refusal(renamed)


@pytest.mark.parametrize(("name", "count"), [("merged.gguf", 0), ("m-00001-of-00001.gguf", 1)])
def test_a_whole_model_with_split_keys(tmp_path, name, count):
    (tmp_path / name).write_bytes(header([entry("w", (0,))], split_keys(0, count, 1)))
    assert list(qref.load(tmp_path)) == ["w"]


def test_a_folder_with_other_files(tmp_path):
    first, *_ = split(tmp_path)
    for name in ("README.md", f"._{first.name}", "other.gguf.part"):
        (tmp_path / name).touch()
    assert len(qref.load(tmp_path)) == 6
    files.write(tmp_path / "other.gguf", {})
    assert f"holds 2 models, so name one file: '{first.name}', 'other.gguf'" in refusal(tmp_path)
    assert len(qref.load(first)) == 6


def descriptors():
    return len(list(Path("/dev/fd").iterdir()))


def test_only_shards_in_use_hold_a_file_descriptor(tmp_path):
    first, *_ = split(tmp_path)
    before = descriptors()
    model = qref.load(first)
    assert descriptors() == before
    in_use = [model["blk.0.weight"], model["blk.1.weight"]]
    assert descriptors() == before + 1
    in_use.clear()
    assert descriptors() == before


def test_inspect_and_diff_take_more_shards_than_there_are_descriptors(tmp_path):
    tensors = {f"blk.{n}.weight": weights("q8_0", (1, 32)) for n in range(40)}
    first, *_ = split(tmp_path, tensors, per_shard=1)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors() + 20, limits[1]))
    try:
        assert inspect(first, values=True).ok and diff(first, first).ok
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
