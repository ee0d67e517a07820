"""What each stage of dvc.yaml runs.

Python puts a script's folder ahead of any installed copy of the package, so a queued experiment
runs the code that was queued, and not the workspace's.
"""

import sys

if __name__ == "__main__":  # a worker runs this file again, and needs none of it
    from tsallis_attention.study.stages import run_stage

    run_stage(sys.argv[1:])
