"""Changed copies of the small models' folders, and the gist of a report on them."""

import json
import shutil

import numpy as np
from oracles import small_models
from safetensors.numpy import save_file

import qref


def changed(folder, family, **documents):
    """A copy in `folder`. `documents` has new keys for its JSON files, as in `config={...}`."""
    shutil.copytree(small_models.folder(family), folder)
    for name, changes in documents.items():
        path = folder / f"{name}.json"
        before = json.loads(path.read_text()) if path.exists() else {}
        path.write_text(json.dumps(before | changes))
    return folder


def arrays_of(family):
    model = qref.load(small_models.folder(family))
    return {name: qref.dequantize(w) for name, w in model.items()}


def saved(folder, family, arrays, **settings):
    """A copy in `folder` with other arrays, and with `settings` in its config."""
    changed(folder, family, config=settings)
    save_file({n: np.ascontiguousarray(a) for n, a in arrays.items()}, folder / "model.safetensors")
    return folder


def finding_names(report):
    return {finding.name for finding in report.findings}


def statuses(report):
    return {tensor.status for tensor in report.tensors}
