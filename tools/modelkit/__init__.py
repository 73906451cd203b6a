"""Writing, converting and checking Qwen models. Only `reference` needs PyTorch."""
