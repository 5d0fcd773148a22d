import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
from helpers import ROOT

from parcelwise.core.tsv import read_tsv

COMMAND = [sys.executable, "-c", "from parcelwise.pipeline.cli import main; exit(main())"]


def test_the_tutorial_runs_as_written_and_finds_what_it_says(tmp_path, monkeypatch):
    text = (ROOT / "docs/tutorial.md").read_text()
    monkeypatch.chdir(tmp_path)
    for language, block in re.findall(r"```(\w+)\n(.*?)```", text, re.S):
        if language == "python":
            exec(block, {})
        elif language == "yaml":
            Path("study.yaml").write_text(block)
        else:
            arguments = shlex.split(block.removeprefix("parcelwise"))
            subprocess.run([*COMMAND, *arguments], check=True)
    paths = re.findall(r"`(results/\S+?)`", text)
    assert [path for path in paths if not Path(path).exists()] == []
    for study in ("pain", "within", "cross"):
        assert (read_tsv(f"results/{study}/summary.tsv")["p_value"] <= 0.05).all()
    assert read_tsv("results/within/summary.tsv")["prevalence"][0] > 0
    peaks = read_tsv("results/pain/searchlight/clusters.tsv")[["x", "y", "z"]].to_numpy()
    for centre in ([0, 20, 32], [42, -16, 8]):
        assert np.linalg.norm(peaks - centre, axis=1).min() < 20
    page = Path("results/index.html").read_text()
    assert "when trained on heat and warmth and tested on rejection and friend" in page
    assert "A searchlight" in page and "population prevalence" in page
