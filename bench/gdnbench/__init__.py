"""The parts of bench/gdn.py."""
