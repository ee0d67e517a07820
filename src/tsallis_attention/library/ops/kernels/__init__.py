"""The fused operator as Triton kernels."""
