"""Following the reference's decoder from stored bits to a value, for any format.

A `specimen` is a block or a corner of a layer. Decoding it leaves a `recording` of the arithmetic,
and from that an element's `working` is written out, with the bits that each number comes from.
"""
