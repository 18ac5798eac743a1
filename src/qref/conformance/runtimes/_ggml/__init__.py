"""What the adapters for ggml's CPU and CUDA backends share. The graphs are llama.cpp's."""
