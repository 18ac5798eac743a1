"""The block formats of ggml and GGUF. Fields keep the names of ggml's C structs."""
