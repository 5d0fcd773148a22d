"""The `parcelwise run` command: its arguments, lock, progress display and final message."""

from pathlib import Path

DEFAULT_CONFIG = Path("study.yaml")
STAGES = (
    *("table", "betas", "mask", "matrix", "tree", "fit", "predictions", "scores"),
    *("searchlight", "regions", "report"),
)
