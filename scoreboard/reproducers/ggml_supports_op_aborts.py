"""Bug: the CPU backend says that it supports operations on which it then aborts.

`ggml_backend_supports_op` accepts `get_rows` of a Q8_K tensor, and computing it ends the process.
No model file holds that type. The adapter declines Q8_1 and Q8_K tensors without asking.
"""

import os
import sys

from _ggml import TYPES, Ggml

os.environ["GGML_NO_BACKTRACE"] = "1"
g = Ggml("cpu")
node = g.get_rows(g.new_tensor_2d(TYPES["q8_k"], 256, 1), g.tensor([0], "int32"))
assert g.call("backend_supports_op", g.backend, node).value & 1
if not os.fork():
    g.run(node)
    sys.exit()
status = os.waitstatus_to_exitcode(os.wait()[1])
print("it is supported, and the process ends with status", status)
assert status < 0
