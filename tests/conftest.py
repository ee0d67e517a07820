import gc
import os
from pathlib import Path

import torch
from hypothesis import settings

SOURCE = Path(__file__).parents[1] / "src"

if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")  # read when Triton is first imported
os.environ["PYTHONPATH"] = str(SOURCE)  # for the Pythons that tests start
os.environ["TORCHINDUCTOR_VEC_ISA_OK"] = "1"  # or it first compiles a trial for each kind of vector
torch.set_num_threads(1)  # the test workers already fill the cores
os.environ["OMP_NUM_THREADS"] = "1"
gc.set_threshold(200_000)  # each collection walks all of PyTorch's and Transformers' objects

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
