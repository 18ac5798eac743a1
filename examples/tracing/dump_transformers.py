"""Dump one forward pass of a transformers model, for `qref trace MODEL --against FOLDER`.

    python dump_transformers.py MODEL FOLDER "The capital of France is" [bfloat16]

Or call `dump(model, ids, folder)` on a model that you have loaded, patched or quantized yourself.
"""

import sys
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import torch

# Within a layer, the step that each module's output is,
OUTPUTS = {
    "input_layernorm": "{mixer}.norm",
    "self_attn.q_proj": "attention.q",
    "self_attn.k_proj": "attention.k",
    "self_attn.v_proj": "attention.v",
    "self_attn.q_norm": "attention.q_norm",
    "self_attn.k_norm": "attention.k_norm",
    "self_attn.o_proj": "attention.output",
    "linear_attn.in_proj_qkv": "delta.qkv",
    "linear_attn.in_proj_z": "delta.z",
    "linear_attn.in_proj_a": "delta.a",
    "linear_attn.in_proj_b": "delta.b",
    "linear_attn.norm": "delta.gated",
    "linear_attn.out_proj": "delta.output",
    "mlp.gate_proj": "mlp.gate",
    "mlp.up_proj": "mlp.up",
    "mlp.down_proj": "mlp.down",
    "mlp.shared_expert_gate": "mlp.shared_gate",
    "": "mlp.residual",
}
# and the step that its input is.
INPUTS = {"linear_attn.norm": "delta.mix", "mlp.down_proj": "mlp.glu"}


def dump(model, ids, folder):
    """Run the token `ids` through a causal language model, and write the dump."""
    folder, listed = Path(folder), {}
    folder.mkdir(parents=True, exist_ok=True)

    def save(step, tensor):
        tensor = tensor.detach().cpu().contiguous()
        (folder / f"{step}.bin").write_bytes(tensor.view(torch.uint8).numpy().tobytes())
        listed[step] = " ".join([str(tensor.dtype).removeprefix("torch."), *map(str, tensor.shape)])

    with ExitStack() as hooks, torch.no_grad():
        _Watcher(model, save, hooks)
        save("logits", model(torch.tensor([ids], device=model.device), use_cache=False).logits)
    lines = ["qref-trace 1", "runtime transformers", "container huggingface"]
    lines += [f"precision {str(model.dtype).removeprefix('torch.')}"]
    lines += [" ".join(["ids", *map(str, ids)])]
    lines += [f"array {step} {entry}" for step, entry in listed.items()]
    (folder / "index.txt").write_text("\n".join([*lines, "end", ""]))


class _Watcher:
    """Hooks that call `save(step, tensor)`, and that last as long as the `ExitStack`."""

    def __init__(self, model, save, hooks):
        self.save, self.hooks, self.model_type = save, hooks, model.config.model_type
        self.prefix = ""  # of the layer that is running
        decoder = model.get_decoder()
        is_scaled = hasattr(decoder.embed_tokens, "embed_scale")
        self.module(decoder.embed_tokens, "embedding.scaled" if is_scaled else "embedding")
        self.module(decoder.norm, "head.norm")
        self.module(model.lm_head, "head.output")
        for index, layer in enumerate(decoder.layers):
            self.layer(layer, f"layers.{index}.")
        # These two are functions of the model's file, and no modules.
        modeling = sys.modules[type(decoder).__module__]
        self.function(modeling, "apply_rotary_pos_emb", self.save_ropes)
        if hasattr(modeling, "torch_chunk_gated_delta_rule"):
            self.function(modeling, "torch_chunk_gated_delta_rule", self.save_delta_inputs)

    def layer(self, layer, prefix):
        modules = dict(layer.named_modules())
        self.hooks.enter_context(
            layer.register_forward_pre_hook(lambda *_: setattr(self, "prefix", prefix))
        )
        outputs, inputs = _steps_of(modules, self.model_type)
        mixer = "attention" if "self_attn" in modules else "delta"
        for steps in (outputs, inputs):
            for path in steps.keys() & modules.keys():
                step = prefix + steps[path].format(mixer=mixer)
                self.module(modules[path], step, is_input=steps is inputs)
        for path in {"mlp.gate", "block_sparse_moe.router"} & modules.keys():
            self.hooks.enter_context(modules[path].register_forward_hook(self.save_routing))
            if "shared_mlp" not in modules:  # whose result Granite adds later
                self.module(modules[path.partition(".")[0]], f"{prefix}mlp.experts")

    def module(self, module, step, is_input=False):
        # Gemma 3 norms Q and K after it has put the heads first.
        heads_first = self.model_type.startswith("gemma3") and step.endswith(("q_norm", "k_norm"))

        def hook(_, inputs, output):
            tensor = inputs[0] if is_input else output
            self.save(step, tensor.transpose(1, 2) if heads_first else tensor)

        self.hooks.enter_context(module.register_forward_hook(hook))

    def function(self, modeling, name, keep):
        original = getattr(modeling, name)

        def watched(*arguments, **options):
            result = original(*arguments, **options)
            keep(result, *arguments, **options)
            return result

        self.hooks.enter_context(mock.patch.object(modeling, name, watched))

    def save_ropes(self, turned, *_, **__):
        for step, tensor in zip(("q_rope", "k_rope"), turned, strict=True):
            self.save(f"{self.prefix}attention.{step}", tensor.transpose(1, 2))

    def save_delta_inputs(self, _, q, k, v, *, g, beta, **__):
        activated = torch.cat([part.flatten(2) for part in (q, k, v)], dim=-1)
        for step, tensor in (("activation", activated), ("decay", g), ("strength", beta)):
            self.save(f"{self.prefix}delta.{step}", tensor)

    def save_routing(self, _, inputs, output):
        for step, tensor in zip(("router", "route.weights", "route.ids"), output, strict=True):
            self.save(f"{self.prefix}mlp.{step}", tensor)


def _steps_of(modules, model_type):
    """`OUTPUTS` and `INPUTS`, with the modules whose meaning depends on the family."""
    outputs, inputs, mlp_norm = dict(OUTPUTS), dict(INPUTS), "post_attention_layernorm"
    if "pre_feedforward_layernorm" in modules:  # Gemma
        outputs["post_attention_layernorm"] = "attention.output_norm"
        outputs["post_feedforward_layernorm"] = "mlp.output_norm"
        mlp_norm = "pre_feedforward_layernorm"
    outputs[mlp_norm], inputs[mlp_norm] = "mlp.norm", "{mixer}.residual"
    is_gated = model_type.startswith("qwen3_5")
    inputs["self_attn.o_proj"] = "attention.gated" if is_gated else "attention.mix"
    return outputs, inputs


def main(path, folder, text, dtype="float32"):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(path, dtype=getattr(torch, dtype))
    dump(model.eval(), AutoTokenizer.from_pretrained(path)(text).input_ids, folder)


if __name__ == "__main__":
    if len(sys.argv) not in (4, 5):
        sys.exit(__doc__)
    main(*sys.argv[1:])
