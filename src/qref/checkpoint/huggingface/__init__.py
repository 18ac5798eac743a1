"""Reading safetensors files and their folders. `spec/safetensors.md` is the normative text.

`model.py` is the way in. It hands the arrays of each quantized layer to one of the `producers/`.
"""
