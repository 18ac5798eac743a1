"""Convention: the vector code for Q8_0 rounds ties to even, and the portable code away from zero.

It also inverts the scale in one rounding instead of two. So a Q8_0 cache that a CPU with AVX2
writes differs from the same values in a file, for values at or beside the middle of two codes. The
same goes for Q8_1. qref follows the portable code.
"""

import numpy as np
from _ggml import TYPES, Ggml

g, x = Ggml("cpu"), np.zeros(32)
x[:3] = 127, 0.5, 2.5
in_a_file = g.run(g.cast(g.tensor(x, "q8_0"), TYPES["float32"]))[:3]
in_a_graph = g.run(g.cast(g.cast(g.tensor(x), TYPES["q8_0"]), TYPES["float32"]))[:3]
print(x[:3], "is", in_a_file, "in a file and", in_a_graph, "in a graph")
assert in_a_file.tolist() == [127, 1, 3]
assert in_a_graph.tolist() == [127, 0, 2]
