"""The text, network and training loop of the bundled model."""
