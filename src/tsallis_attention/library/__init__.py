"""The penalty, the monitor, the operator and attaching. It imports only PyTorch."""
