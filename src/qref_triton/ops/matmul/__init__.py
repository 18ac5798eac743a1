"""x @ w.T. `call.py` is the entry, `schedule.py` plans the launches and `ladders.py` has the tiles.

With few rows, weights are decoded as they are read, and each segment of K has programs of its own.
With many, a slice of the weights is decoded into scratch for a kernel that knows no formats.
Within an arithmetic, every route gives the same bytes.
"""
