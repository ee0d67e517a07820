"""Numbers whose arithmetic writes LLVM's instructions, so that kernels read as plain Python.

Numba has no vector type and holds NumPy back, so its code generator is used by itself.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

FLOAT, WORD, INDEX, BYTE = ir.FloatType(), ir.IntType(32), ir.IntType(64), ir.IntType(8)
BUILDER = ContextVar[ir.IRBuilder]("builder")

type Operand = Value | float


def _operator(integer: str, real: str = "", relation: str = "") -> Callable[..., "Value"]:
    def apply(left: "Value", right: Operand) -> "Value":
        left, right = _alike(left, right)
        instruction = getattr(BUILDER.get(), real if left.element == FLOAT else integer)
        return Value(instruction(*filter(None, [relation]), left.code, right.code))

    return apply


class Value:
    """A scalar or a vector. A scalar or a Python number that meets a vector is spread over it."""

    __add__ = __radd__ = _operator("add", "fadd")
    __mul__ = __rmul__ = _operator("mul", "fmul")
    __sub__, __floordiv__, __mod__ = _operator("sub", "fsub"), _operator("sdiv"), _operator("srem")
    __truediv__ = _operator("", "fdiv")
    __and__, __or__, __xor__ = _operator("and_"), _operator("or_"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("ashr")
    __lt__, __le__, __gt__, __ge__, equals = (
        _operator("icmp_signed", "fcmp_ordered", relation)
        for relation in ("<", "<=", ">", ">=", "==")
    )

    def __init__(self, code: Any) -> None:
        self.code, self.lanes = code, getattr(code.type, "count", 0)
        self.element = code.type.element if self.lanes else code.type

    def __invert__(self) -> "Value":
        return self ^ 1  # of a comparison

    def __bool__(self) -> bool:
        raise TypeError("a kernel's value is unknown as it compiles: use `when` or `where`")

    def to(self, element: ir.Type, instruction: str = "bitcast") -> "Value":
        return Value(getattr(BUILDER.get(), instruction)(self.code, _type(element, self.lanes)))

    def lane(self, number: int) -> "Value":
        return Value(BUILDER.get().extract_element(self.code, WORD(number)))

    def any(self) -> "Value":
        return ~Value(BUILDER.get().bitcast(self.code, ir.IntType(self.lanes))).equals(0)


class Variable:
    """What a loop or a branch may change. LLVM keeps it in a register."""

    def __init__(self, first: Value) -> None:
        with BUILDER.get().goto_entry_block():
            self._slot = BUILDER.get().alloca(first.code.type)
        self._type, self.value = first.code.type, first

    @property
    def value(self) -> Value:
        return Value(BUILDER.get().load(self._slot, typ=self._type))

    @value.setter
    def value(self, value: Value) -> None:
        BUILDER.get().store(value.code, self._slot)


@dataclass(frozen=True)
class Array:
    """Strided memory. An index takes away leading dimensions, and is not checked."""

    address: Any
    element: ir.Type
    strides: Sequence[Operand]
    shape: Sequence[Value] = ()

    def __getitem__(self, index: Operand | tuple[Operand, ...]) -> "Array":
        index, offset = index if isinstance(index, tuple) else (index,), constant(0)
        for place, stride in zip(index, self.strides, strict=False):
            offset += place * stride
        address = BUILDER.get().gep(self.address, [offset.code], True, source_etype=self.element)
        return Array(address, self.element, self.strides[len(index) :], self.shape[len(index) :])

    def load(self, lanes: int = 0) -> Value:
        """The first element, or a vector of it and those that follow it in memory."""
        return Value(BUILDER.get().load(self.address, align=1, typ=_type(self.element, lanes)))

    def store(self, value: Value) -> None:
        BUILDER.get().store(value.code, self.address, align=1)


def constant(number: float, lanes: int = 0) -> Value:
    element = FLOAT if isinstance(number, float) else INDEX
    return _spread(Value(element(number)), lanes)


def vector(scalars: Sequence[Value]) -> Value:
    code = _type(scalars[0].element, len(scalars))(ir.Undefined)
    for number, scalar in enumerate(scalars):
        code = BUILDER.get().insert_element(code, scalar.code, WORD(number))
    return Value(code)


def where(condition: Value, chosen: Operand, other: Operand) -> Value:
    chosen, other = (_spread(x, condition.lanes) for x in _alike(chosen, other))
    return Value(BUILDER.get().select(condition.code, chosen.code, other.code))


def minimum(left: Value, right: Operand) -> Value:
    return where(left > right, right, left)  # a NaN on the left stays


def maximum(left: Value, right: Operand) -> Value:
    return where(left < right, right, left)


def multiply_add(*operands: Operand) -> Value:
    codes, module = [x.code for x in _alike(*operands)], BUILDER.get().module
    kind = codes[0].type
    name = f"llvm.fmuladd.v{kind.count}f32"
    function = module.globals.get(name) or ir.Function(
        module, ir.FunctionType(kind, [kind] * 3), name
    )
    return Value(BUILDER.get().call(function, codes))


def when(condition: Value) -> AbstractContextManager[object]:
    return BUILDER.get().if_then(condition.code)


def repeat(condition: Callable[[], Value]) -> Iterator[None]:
    """`for _ in repeat(...)` is a `while` loop of the kernel. Python runs its body once."""
    builder = BUILDER.get()
    test, body, after = (builder.append_basic_block() for _ in range(3))
    builder.branch(test)
    builder.position_at_end(test)
    builder.cbranch(condition().code, body, after)
    builder.position_at_end(body)
    yield
    builder.branch(test)
    builder.position_at_end(after)


def loop(stop: Operand, step: Operand = 1, start: Operand = 0) -> Iterator[Value]:
    """The kernel's `range`."""
    counter = Variable(constant(0) + start)
    for _ in repeat(lambda: counter.value < stop):
        yield counter.value
        counter.value += step


def _type(element: ir.Type, lanes: int) -> ir.Type:
    return ir.VectorType(element, lanes) if lanes else element


def _spread(x: Value, lanes: int) -> Value:
    if x.lanes or not lanes:
        return x
    one = vector([x]).code
    return Value(BUILDER.get().shuffle_vector(one, one, ir.VectorType(WORD, lanes)([0] * lanes)))


def _alike(*operands: Operand) -> list[Value]:
    given = [x for x in operands if isinstance(x, Value)]
    element, lanes = given[0].element, max(x.lanes for x in given)
    return [_spread(x if isinstance(x, Value) else Value(element(x)), lanes) for x in operands]
