"""Bug: interleaved M-RoPE with Qwen3-VL's sections leaves two pairs of each head unturned.

With sections of 24, 20 and 20, pairs 61 and 62 are past the height and width sections.
transformers gives them the time position. ggml gives them a fourth position, which llama.cpp sets
to 0 for text. They are among the slowest pairs, so it shows only between distant tokens.
"""

import ctypes

import numpy as np
from _ggml import present

for g in present("cpu", "cuda"):
    x, position, sections = g.tensor(np.ones((1, 1, 128))), 30_000, (ctypes.c_int * 4)(24, 20, 20)
    schedule = (0, 5e6, 1.0, 0.0, 1.0, 32.0, 1.0)
    places = g.tensor([position, position, position, 0], "int32")
    multi = g.run(g.rope_multi(x, places, None, 128, sections, 40, *schedule))
    # For text, the three positions are equal, so the result should be that of plain RoPE.
    plain = g.run(g.rope_ext(x, g.tensor([position], "int32"), None, 128, 2, *schedule))
    pairs = np.flatnonzero(abs(multi - plain)[:64] > 0.005).tolist()
    print("pairs", pairs, "are", multi[pairs], "and should be", plain[pairs])
    assert pairs == [61, 62]
