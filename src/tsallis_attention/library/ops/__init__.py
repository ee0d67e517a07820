"""Attention with entropy as one operator: its interface, and its CPU and Triton forms."""
