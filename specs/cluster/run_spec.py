"""The script for `ray submit CLUSTER.yaml SCRIPT SPEC -- --results URI`: `patchsweep run` on the cluster's head.

SPEC is a path within the checkout that the cluster file copies to the head.
"""

import os
import sys
from pathlib import Path

os.chdir(Path.home() / "patchsweep")
os.execv(sys.executable, [sys.executable, "-m", "orchestrator", "run", "--address=auto", *sys.argv[1:]])
