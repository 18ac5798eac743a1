"""Encoders that minimize the error in a layer's output. Read `hessian.py`, then `feedback.py`.

They work in float64 through BLAS and LAPACK, so only `viterbi.py` has the same bytes everywhere.
Weights are input-major here, [K, N], since they are rounded an input at a time.
"""
