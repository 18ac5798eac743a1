import gguf
import pytest
from support.helpers import FORMATS

import qref
from qref.formats import find_format, find_ggml_type


@pytest.mark.parametrize("format", FORMATS, ids=str)
def test_every_way_to_name_a_format(format):
    for name in (format, format.name, format.name.upper(), format.name.removeprefix("ggml.")):
        assert find_format(name) is format
    assert find_ggml_type(format.ggml_type) is format


def test_names_and_ids_are_those_of_the_gguf_package():
    for type in gguf.GGMLQuantizationType:
        assert find_format(type.name) is find_ggml_type(type.value)


@pytest.mark.parametrize(
    ("find", "wanted", "message"),
    [
        (find_format, "Q4_K_M", "did you mean q4_k"),
        (find_format, "zzz", "`qref list` shows them all"),
        (find_format, None, "a format is a name such as 'q4_k', not NoneType"),
        (find_ggml_type, 4, r"ggml type 4 \(Q4_2\) is retired"),
        (find_ggml_type, 200, "unknown ggml type 200"),
    ],
)
def test_what_is_not_a_format(find, wanted, message):
    with pytest.raises(qref.QrefError, match=message):
        find(wanted)
