"""Places in the repository."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = Path(os.environ.get("SLUICE", ROOT / "build/sluice"))
BUNDLED_MODEL = ROOT / "models/sluice-mini.gguf"
GOLDEN = ROOT / "tests/golden"
SAMPLE_TEXT = ROOT / "LICENSE"  # real text that the bundled model was not trained on
