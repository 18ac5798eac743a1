"""Compiling, memory and launching: the CUDA driver and NVRTC, through cffi."""
