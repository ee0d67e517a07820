"""The fused operator as kernels for a CPU's vector units, which llvmlite compiles at run time."""
