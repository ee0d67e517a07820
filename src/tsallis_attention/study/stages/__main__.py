"""What each stage of dvc.yaml runs in a study that has no source of its own."""

import sys

from tsallis_attention.study.stages import run_stage

run_stage(sys.argv[1:])
