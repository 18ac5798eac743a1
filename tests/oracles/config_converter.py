"""llama.cpp's converter, run on configs alone. It writes the metadata and the RoPE factor tensors.

It needs its own copy of the gguf package, so it runs as a script:
config_converter.py LLAMA_CPP FOLDER...
"""

import importlib
import json
import sys
from pathlib import Path


def convert(folder):
    """Write folder/model.gguf for folder/config.json."""
    gguf, conversion = importlib.import_module("gguf"), importlib.import_module("conversion")
    config = json.loads((folder / "config.json").read_text())
    kind = conversion.get_model_class(config["architectures"][0])
    model = kind(folder, gguf.LlamaFileType.ALL_F32, folder / "model.gguf", hparams=config)
    model = getattr(model, "impl", model)  # some classes only pick another
    writer = model.gguf_writer
    for name, tensor in model.generate_extra_tensors():
        writer.add_tensor(name, tensor.float().numpy())
    model.set_gguf_parameters()
    writer.write_header_to_file(folder / "model.gguf")
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    sys.path[:1] = [sys.argv[1], f"{sys.argv[1]}/gguf-py"]
    for name in sys.argv[2:]:
        convert(Path(name))
