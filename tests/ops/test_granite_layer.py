"""A real expert layer against transformers. It reads 107 MB of the model's 2.7 GB from the hub."""

import huggingface_hub as hub
import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import save_file

import qref

MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
WORDS = slice(5000, 5012)  # of the vocabulary

pytestmark = pytest.mark.skipif(hub.is_offline_mode(), reason="HF_HUB_OFFLINE is set")


def save_first_layer(folder):
    """A checkpoint of layer 0 and of a few rows of the embedding."""
    stored = hub.parse_safetensors_file_metadata(MODEL, "model.safetensors").tensors
    tensors = {}
    with hub.HfFileSystem().open(f"{MODEL}/model.safetensors", cache_type="none") as file:
        data_start = file.size - max(info.data_offsets[1] for info in stored.values())
        for name, info in stored.items():
            start, stop = info.data_offsets
            if "embed_tokens" in name:
                row_bytes = (stop - start) // info.shape[0]
                start, stop = start + WORDS.start * row_bytes, start + WORDS.stop * row_bytes
            elif not name.startswith(("model.layers.0.", "model.norm.")):
                continue
            file.seek(data_start + start)
            values = torch.frombuffer(bytearray(file.read(stop - start)), dtype=torch.bfloat16)
            tensors[name] = values.reshape(-1, *info.shape[1:])
    save_file(tensors, folder / "model.safetensors")
    sizes = {"num_hidden_layers": 1, "vocab_size": WORDS.stop - WORDS.start}
    transformers.AutoConfig.from_pretrained(MODEL, **sizes).save_pretrained(folder)


@torch.no_grad()
def test_granite_routes_and_mixes_as_transformers_does(tmp_path):
    save_first_layer(tmp_path)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    block, seen = model.model.layers[0].block_sparse_moe, {}
    block.register_forward_hook(lambda _, x, y: seen.update(x=x[0][0].numpy(), y=y[0].numpy()))
    block.router.register_forward_hook(lambda _, x, y: seen.update(weights=y[1], ids=y[2]))
    model(torch.arange(model.config.vocab_size)[None])

    checkpoint = qref.load(tmp_path)
    matrix, gate_up, down = (
        checkpoint[f"model.layers.0.block_sparse_moe.{name}.weight"]
        for name in ("router.layer", "input_linear", "output_linear")
    )
    ids, weights = qref.route(qref.matmul(seen["x"], matrix), qref.Router.from_config(checkpoint))
    assert ids.shape[1] == 8 and ids.tolist() == seen["ids"].tolist()
    np.testing.assert_allclose(weights, seen["weights"], rtol=2**-16)

    bank = qref.ExpertBank(gate_up=gate_up, down=down)
    glu = qref.Glu.from_config(checkpoint, "expert")
    errors = abs(qref.experts(seen["x"], ids, weights, bank, glu) - seen["y"]).max(axis=1)
    assert (errors < 2**-16 * abs(seen["y"]).max(axis=1)).all()
