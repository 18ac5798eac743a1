"""The GGUF types of ik_llama.cpp. Where a row starts with its scale, `octets.py` applies that."""
