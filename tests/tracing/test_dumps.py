"""The layout of a dump: the frozen one, the specification's C, and damaged ones."""

import hashlib
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.dumps import FROZEN, IDS, copied, replayed

from qref import QrefError
from qref.conformance.replay.dump import open_dump, writing

SPEC = Path(__file__).parents[2] / "spec" / "trace.md"


def test_a_version_1_dump_opens():
    dump = open_dump(FROZEN)
    assert dump.ids == IDS
    assert dump.declared["operands"] == "ggml"
    digest = hashlib.sha256(b"".join(dump.read(name).tobytes() for name in dump.entries))
    assert digest.hexdigest()[:16] == "6ec050f609cc2cca"
    assert open_dump(FROZEN / "index.txt").entries == dump.entries


def test_the_c_in_the_specification_writes_a_dump(tmp_path):
    main = """int main(void) {
        int ids[] = {1, 7}; float values[] = {1, 2, 3, 4, 5, 6};
        dump_begin(ids, 2); dump_step(3, "mlp.up", values, 2, 3); dump_end();
    }"""
    (tmp_path / "a.c").write_text(SPEC.read_text().split("```c\n")[1].split("```")[0] + main)
    subprocess.run("cc -Wall -Werror a.c && ./a.out", shell=True, check=True, cwd=tmp_path)
    dump = open_dump(tmp_path)
    assert dump.ids == (1, 7)
    assert dump.read("layers.3.mlp.up").tolist() == [[1, 2, 3], [4, 5, 6]]


@pytest.fixture
def index(tmp_path):
    return shutil.copytree(FROZEN, tmp_path / "dump") / "index.txt"


def test_an_index_as_windows_editors_save_it(index):
    text = index.read_text().replace("ids 1 259", "\n# a note\nids\t1  259\nids")
    index.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert open_dump(index).ids == IDS
    assert open_dump(index).entries == open_dump(FROZEN).entries


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("qref-trace 1", "qref-trace 2", "its version is '2', and this qref reads 1"),
        ("qref-trace 1", "\x00\x01", "not a dump's index"),
        ("\nend", "", "did the runtime stop early"),
        ("ids 1 ", "ids -1 ", "line 7: '-1' is not a whole number"),
        ("ids 1 ", "# ", "no 'ids' line"),
        ("cache float16", "cache q8_0", "line 5: cache is 'q8_0', not one of"),
        ("cache float16", "cash float16", "'cash' is none of"),
        ("embedding float32", "embedding double", "the dtype of embedding is 'double'"),
        ("embedding float32 512", "embedding float32", "an array is listed as"),
        ("embedding float32 512", "embedding float32 0", "'0' is not a whole number from 1"),
        ("embedding float32 512", "embedding float32 999999999 999999999", "has 2,048 bytes"),
        ("embedding float32", "embedding float16", "float16 .512. takes 1,024"),
        ("array embedding", "array ../embedding", "is no name"),
        ("array embedding", "array other", "other.bin': No such file"),
        ("array head.norm", "array embedding", "listed twice"),
        ("ids 1 ", "ids 288 ", "token 288 is not among this model's 288"),
        ("ids 1 ", "ids ", r"embedding is float32 .512., and this model's is .7, 64."),
        ("embedding float32", "embedding int32", "expert ids are integers, and nothing else"),
        (
            "0.attention.q_rope float32 1024",
            "0.attention.q_rope float32 4 8 32",
            "before the heads",
        ),
    ],
)
def test_damage_is_told_in_one_line(index, old, new, message):
    assert old in index.read_text()
    index.write_text(index.read_text().replace(old, new))
    with pytest.raises(QrefError, match=message) as raised:
        replayed(index)
    assert "\n" not in str(raised.value)


def test_a_folder_without_an_index(tmp_path):
    with pytest.raises(QrefError, match=r"index\.txt': No such file"):
        open_dump(tmp_path)


def test_writing_replaces_a_dump_and_nothing_else(tmp_path):
    copied(FROZEN, tmp_path / "dump")
    with writing(tmp_path / "dump", [3], {}) as write:
        write("embedding", np.ones((1, 2), np.float16))
    assert list(open_dump(tmp_path / "dump").entries) == ["embedding"]

    (tmp_path / "index.txt").write_text("somebody's notes")
    with pytest.raises(QrefError, match="holds other files"), writing(tmp_path, [3], {}):
        pass
    assert (tmp_path / "index.txt").read_text() == "somebody's notes"
