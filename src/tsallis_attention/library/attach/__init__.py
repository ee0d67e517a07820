"""Reaching the attention inside a model that was not written for the penalty.

`attachment` chooses modules and gives each a `tap`: a wrapper of its forward that opens a `scope`.
While one is open, the `interceptor` sees this thread's torch calls, and sends those of attention
through the fused operator. `by_hand` follows those of a softmax that the model takes itself.
"""
