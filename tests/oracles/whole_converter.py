"""llama.cpp's converter, run on small models with their weights.

It needs its own copy of the gguf package, so it runs as a script:
whole_converter.py LLAMA_CPP TYPE TARGET FOLDER... writes TARGET/<folder's name>.gguf, where TYPE
is f32, f16, bf16 or q8_0.

The converter knows only published tokenizers, so this writes the vocabulary for it.
"""

import importlib
import json
import sys
from pathlib import Path

PIECES = [
    *("<unk>", "<s>", "</s>"),
    *(f"<0x{byte:02X}>" for byte in range(256)),
    "▁",
    *(f"<unused{index}>" for index in range(28)),
]
_KINDS = [2, 3, 3] + [6] * 256 + [1] + [5] * 28  # unknown, control, byte, normal, unused


def _write_vocabulary(writer):
    writer.add_tokenizer_model("llama")
    writer.add_token_list(PIECES)
    writer.add_token_scores([0.0] * len(PIECES))
    writer.add_token_types(_KINDS)
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_add_bos_token(True)


def convert(folder, type_name, target):
    gguf, conversion = importlib.import_module("gguf"), importlib.import_module("conversion")
    config = json.loads((folder / "config.json").read_text())
    kind = conversion.get_model_class(config["architectures"][0])
    file_type = gguf.LlamaFileType[
        "ALL_F32" if type_name == "f32" else f"MOSTLY_{type_name.upper()}"
    ]
    model = kind(folder, file_type, target / f"{folder.name}.gguf", eager=True, hparams=config)
    model = getattr(model, "impl", model)  # some classes only pick another
    model.set_vocab = lambda: _write_vocabulary(model.gguf_writer)
    model.write()


if __name__ == "__main__":
    sys.path[:1] = [sys.argv[1], f"{sys.argv[1]}/gguf-py"]
    for name in sys.argv[4:]:
        convert(Path(name), sys.argv[2], Path(sys.argv[3]))
