"""The parts of serve.py, the load benchmark."""
