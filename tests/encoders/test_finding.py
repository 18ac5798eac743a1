"""A new encoder is a new module, which no list has to name."""

import subprocess
import sys

ROW_ENCODER = """
from qref.encoders.declaration import Encoder

ENCODERS = {"toy4": Encoder(print)}
"""

LAYER_ENCODER = """
from qref.encoders.layers.declaration import declared_rules
from qref.formats.aqlm import Aqlm

@declared_rules.register
def _(format: Aqlm):
    return {"toy": print}
"""

# In a process of its own, since what is found stays found.
FINDING = """
from qref.encoders import ggml, layers
from qref.formats.aqlm import Aqlm

ggml.__path__.append("rows")
layers.__path__.append("layers")
print(list(ggml._declared())[-1], *layers.rules_of(Aqlm(books=1, bits=8)))
"""


def test_a_module_in_either_package_is_found(tmp_path):
    for folder, source in (("rows", ROW_ENCODER), ("layers", LAYER_ENCODER)):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a_toy.py").write_text(source)
    printed = subprocess.check_output([sys.executable, "-c", FINDING], cwd=tmp_path, text=True)
    assert printed == "toy4 toy\n"
