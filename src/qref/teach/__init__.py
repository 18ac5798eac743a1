"""Explanations, comparisons, and what is generated in `spec/`.

    explain/         `qref explain`: formats, RoPE scalings, norms, routers and mistakes
    decoder_trace/   how `qref explain` follows the reference's decoder from bits to a value
    compare/         `qref compare`
    pages/           the generated parts of the spec, which `spec_pages` puts in place

The other modules serve both `qref explain` and the spec: `layout` lists a format's fields,
`diagram` draws its bits, `samples` makes the bytes of examples, `mistakes` words the catalogue,
`wavelengths` plots a RoPE, and `text` sets numbers and tables.
"""
