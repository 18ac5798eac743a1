"""Short Hugging Face configs, and parts of them."""

LLAMA = {"model_type": "llama", "hidden_size": 512, "num_attention_heads": 8, "rms_norm_eps": 1e-5}
YARN = {"type": "yarn", "factor": 4, "original_max_position_embeddings": 4096}
GEMMA3 = {
    "model_type": "gemma3",
    "text_config": {"num_hidden_layers": 12, "rope_scaling": {"type": "linear", "factor": 8.0}},
}
FACTORS = {"short_factor": [1.0] * 32, "long_factor": [2] * 32}
