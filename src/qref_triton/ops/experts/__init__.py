"""The expert layer. `call.py` is the entry, and `products.py` launches the projections.

A *pair* is a token with one of its experts: pair p is slot p % top_k of token p // top_k. Every
intermediate array has a row for each pair, in that order, and `tokens.py` adds a token's rows at
the end. A projection takes one of two routes, which give the same bytes:

    pairs.py     few tokens: each pair's programs decode its expert's weights as they read them
    grouped.py   many: pairs are sorted by expert, and meet weights that were decoded into scratch

The arithmetic in both is that of the matmul kernels. A shared expert is plain `matmul`.
"""
