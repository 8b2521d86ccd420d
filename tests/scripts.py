"""Runs a script of experiments/."""

import subprocess
import sys
from pathlib import Path

EXPERIMENTS = Path(__file__).parents[1] / "experiments"


def experiment(name, *arguments):
    subprocess.run([sys.executable, EXPERIMENTS / name, *arguments], check=True)
