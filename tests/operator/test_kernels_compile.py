import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton", reason="needs Triton")

SMALLEST_SHARED_MEMORY = 99 * 1024  # of any GPU that gets the kernels


@pytest.mark.parametrize("capability", [80, 90])
def test_the_kernels_compile_and_one_binary_serves_every_q(capability):
    script = Path(__file__).with_name("compile_kernels.py")
    printed = subprocess.check_output(
        [sys.executable, script, str(capability)], env=os.environ | {"TRITON_INTERPRET": "0"}
    )
    kernels = json.loads(printed)
    unmasked = ["forward_kernel", "rows_kernel", "backward_kernel"]
    masked = ["spans_kernel", *unmasked[:2], "spans_kernel", unmasked[2]]
    assert [name for name, *_ in kernels] == 2 * unmasked + masked
    assert kernels[:3] == kernels[3:6]
    for name, _, shared_memory, uses_tensor_cores in kernels:
        assert shared_memory <= SMALLEST_SHARED_MEMORY
        assert uses_tensor_cores == name.endswith("ward_kernel")
