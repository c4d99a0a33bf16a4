"""The CUDA target. Nothing here is imported until a call needs a GPU."""
