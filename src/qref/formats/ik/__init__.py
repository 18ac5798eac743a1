"""The GGUF types of ik_llama.cpp, a fork of llama.cpp. Fields keep the names of its C code."""
