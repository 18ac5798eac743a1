"""From blocks of numbers to a format's fields. `qref.quantize` is the way in."""
