"""What each finding of `qref diff` does to the model."""

from qref.checkpoint.finding import Finding

_PAIRS = "RoPE turns the wrong channels together: one token comes out right, and longer text decays"
_HEADS = "value heads meet the wrong key heads: the output is fluent and wrong"
_GLU = "the activation gates the wrong channels: the MLP's output is noise of the right size"
_NOISE = "the layer computes noise of about the right size, so nothing fails"

CONSEQUENCES = {
    "qk-permute-missing": _PAIRS,
    "qk-permute-twice": _PAIRS,
    "qk-permute-backwards": _PAIRS,
    "qk-permute-unwanted": _PAIRS,
    "gqa-permute-head-count": "queries meet the wrong channels of their keys: attention is noise",
    "value-heads-left-tiled": _HEADS,
    "value-heads-tiled-twice": _HEADS,
    "value-heads-tiled-backwards": _HEADS,
    "packed-columns-permuted": "codes meet the wrong scales, or are read as scales",
    "norm-offset-missing": "each gain is too small by 1, which silences or flips most channels",
    "norm-offset-twice": "each gain is too large by 1, which about doubles the norm's output",
    "decay-stored-transformed": "the recurrent state fades at the wrong rate, or grows",
    "decay-not-negative": "the recurrent state grows with every token, until it overflows",
    "gate-up-swapped": _GLU,
    "gate-up-joined-across-experts": _GLU,
    "gate-up-interleave-as-halves": _GLU,
    "layers-swapped": "layers run in the wrong order, which may only lower the quality",
    "tensors-swapped": _NOISE,
    "experts-swapped": "tokens reach other experts than the router chose",
    "rows-reordered": "outputs land in the wrong channels",
    "columns-reordered": "weights meet the wrong channels of their input",
    "transposed": _NOISE,
    "shifted": "weights meet the wrong channels: look at the tensor's offset and the alignment",
    "bytes-swapped": "the numbers are noise of any size, with NaN among them",
    "type-mislabelled": "the numbers are of quite another size",
    "constant": "the tensor was never filled: did a loader leave it as it was initialized?",
    "constant-factor": "the output is scaled, unless a setting or a norm makes up for it",
    "zeros": "those rows contribute nothing: was the file written and downloaded in full?",
    "not-finite": "one such weight turns every later activation into NaN",
    "rounded-on-the-way": "precision is lost that both files had room for",
    "more-precise": "none, if the source is the rounded copy or both have one finer original",
    "scale-not-folded": "those tensors get scaled inputs, and keep the scale",
    "unexplained": "these are other weights: damaged, trained further, or another model's",
    "output-not-tied": "the side without an output matrix uses its embedding, for other logits",
    "shape": "a loader refuses the file, or reads the tensor wrongly",
    "missing": "a loader refuses the file, or runs without the tensor",
    "extra": "a loader refuses the file, or computes something that the source does not",
    "unreadable": "the tensor was not compared",
}


def finding(name: str, message: str, *tensors: str) -> Finding:
    return Finding(name, message, CONSEQUENCES[name], tensors, is_error=name != "more-precise")
