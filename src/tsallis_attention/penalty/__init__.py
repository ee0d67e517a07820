"""The penalty: its definition, the fused operator, and the ways to put it on a model."""
