"""Speed and memory on this machine, side by side with the alternatives."""
