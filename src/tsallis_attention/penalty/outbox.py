"""Getting records out of a compiled graph with no graph break.

Python that torch.compile has traced does not run again, so it cannot ask whether this is a
checkpoint's recomputation, or whether an earlier record has gone stale. What does happen on every
run is the assignment of attributes, once the graph has finished. So traced code only assigns the
waiting records and a new tripwire, and the finaliser of the old tripwire hands the records over as
ordinary Python.
"""

from typing import Any, NamedTuple

import torch

from tsallis_attention.penalty.attention import RowEntropy


class Record(NamedTuple):
    """The rows of one attention call."""

    source: object
    """Its `str` is the layer's name. Compiled code is specialised on strings, not on objects."""
    rows: RowEntropy
    call: int
    """Which attention call this is within one forward of its module."""
    training: bool

    @property
    def layer(self) -> str:
        return f"{self.source}:{self.call}" if self.call else str(self.source)


class Outbox:
    """Calls `_receive` outside any compiled graph, for each record that is sent."""

    # The compiler keeps alive whatever it has read, a whole __dict__ included, and the tripwire
    # would then trip late. So it has a slot, and is never read.
    __slots__ = ("_error", "_tripwire", "_waiting")

    def __init__(self) -> None:
        self._waiting: tuple[Record, ...] = ()
        self._tripwire = _Tripwire(self)
        self._error: Exception | None = None

    def send(self, record: Record) -> None:
        if torch.compiler.is_compiling():
            self._waiting = (*self._waiting, record)
            self._tripwire = _Tripwire(self)
        else:
            self.flush()
            self._receive(record)

    def flush(self) -> None:
        """Deliver what is waiting, and raise what a finaliser could not."""
        self._deliver()
        if self._error is not None:
            error, self._error = self._error, None
            raise error

    def _deliver(self) -> None:
        records, self._waiting = self._waiting, ()
        for record in records:
            self._receive(record)

    def _receive(self, record: Record) -> None:
        raise NotImplementedError

    def __reduce__(self) -> tuple[Any, ...]:
        # Records belong to one autograd graph, which cannot be copied: a copy starts empty.
        return type(self), ()


class _Tripwire:
    def __init__(self, outbox: Outbox) -> None:
        self.outbox = outbox

    @torch.compiler.disable
    def __del__(self) -> None:
        # The compiler makes blank instances of its own while it traces.
        outbox = vars(self).get("outbox")
        if outbox is not None and not torch.compiler.is_compiling():
            try:
                outbox._deliver()
            except RuntimeError as error:
                outbox._error = error
