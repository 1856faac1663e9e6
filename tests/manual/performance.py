#!/usr/bin/env python3
"""Checks that tools/report shows losses and failures, and that the manual matches its results."""

import json
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[2]


def timing(ms, first_ms=10, peak_mb=100):
    return {"ms": ms, "first_ms": first_ms, "peak_mb": peak_mb}


RUN = {
    "label": "Card",
    "device": "gpu",
    "command": "tools/compare --device gpu",
    "hardware": {"processor": "Host", "card": "Card", "driver": "1"},
    "versions": {"ebb": "1", "compiler": "gcc", "optimization": "3", "cuda": "1", "cudnn": "9"},
    "rates": {},
    "workloads": {
        "cnn-128": {
            "ebb": {"ebb": timing(4, 30, 150) | {"warm_first_ms": 5}},
            "pytorch": {"eager": timing(8), "compile": timing(2, 900, 200)},
            "floor": {"ms": 1, "bound": "arithmetic"},
        },
        "mlp-1": {
            "ebb": {"ebb": timing(1)},
            "pytorch": {"eager": timing(5), "compile": {"error": "no compiler"}},
        },
        "tagger": {
            "ebb": {"ebb": timing(1) | {"error": "failed its check"}},
            "pytorch": {"eager": timing(7)},
        },
    },
}


def report(*flags):
    return subprocess.run([ROOT / "tools/report", *flags]).returncode


class Report(unittest.TestCase):
    def setUp(self):
        self.root = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.root)
        for folder in "docs/performance", "docs/pictures":
            (self.root / folder).mkdir(parents=True)
        for page in "README.md", "docs/performance.md":
            shutil.copy(ROOT / page, self.root / page)
        (self.root / "docs/performance/card.json").write_text(json.dumps(RUN))
        self.assertEqual(report("--root", self.root), 0)
        self.page = (self.root / "docs/performance.md").read_text()

    def test_losses_to_the_best_mode_are_marked(self):
        self.assertIn(
            "| `cnn-128` | 4.00 | 8.00 | 2.00 | **0.50× ▼** | 1.0 A | **150 ▼** | 100"
            " | **30.0 ▼** / 5.00 | 10.0 / 900 |",
            self.page,
        )
        picture = ElementTree.parse(self.root / "docs/pictures/speed.svg")
        self.assertIn("▼ 0.50×", list(picture.getroot().itertext()))

    def test_a_failure_shows_and_a_wrong_result_gets_no_speed_up(self):
        self.assertIn("| `mlp-1` | 1.00 | 5.00 | **failed** |  |", self.page)
        self.assertIn("- `mlp-1`, compile: `no compiler`", self.page)
        self.assertIn("| `tagger` | **failed** | 7.00 |  |  |", self.page)
        readme = (self.root / "README.md").read_text()
        self.assertIn("| Card | **failed** | **0.50× ▼** |  | **failed** |", readme)

    def test_the_check_finds_an_edited_figure(self):
        self.assertEqual(report("--root", self.root, "--check"), 0)
        (self.root / "docs/performance.md").write_text(self.page.replace("4.00", "1.00"))
        self.assertEqual(report("--root", self.root, "--check"), 1)

    @unittest.skipUnless(any(ROOT.glob("docs/performance/*.json")), "there are no results")
    def test_the_manual_matches_its_results(self):
        self.assertEqual(report("--check"), 0)


if __name__ == "__main__":
    unittest.main()
