"""What each stage of dvc.yaml runs.

Python puts a script's folder ahead of any installed copy of the package, so a queued experiment
runs the code that was queued, and not the workspace's.
"""

import sys

from tsallis_attention.pipeline.launch import run_stage

if __name__ == "__main__":
    run_stage(sys.argv[1:])
