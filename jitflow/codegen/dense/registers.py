"""Vectors of floats that stay in registers through counted loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from llvmlite import ir

from jitflow.codegen.memory import I64, begin_entry, field_pointer, load_field, word
from jitflow.native.language import Struct
from jitflow.native.target import host

I8, I32 = ir.IntType(8), ir.IntType(32)
Values = list[ir.Value]


class Registers:
    """Builds a unit's entry. A mask of None means all lanes; memory under the other lanes is never touched."""

    def __init__(self, itemsize: int, builder: ir.IRBuilder | None = None, lanes: int | None = None) -> None:
        self.builder = builder or begin_entry()
        self.args = self.builder.function.args
        self.itemsize = itemsize
        self.lanes = lanes or host().vector_bytes // itemsize
        self.bytes = self.lanes * itemsize
        self.element = ir.FloatType() if itemsize == 4 else ir.DoubleType()
        self.type = ir.VectorType(self.element, self.lanes)
        self.zero = self.constant(0.0)

    def finish(self) -> ir.Module:
        self.builder.ret(I64(0))
        return self.builder.module

    def field(self, struct: type[Struct], name: str) -> ir.Value:
        """A field of the struct that is the entry's first argument. A float comes as a vector."""
        builder = self.builder
        if struct.LAYOUT[name].kind != "float":
            return load_field(builder, struct, self.args[0], name)
        value = builder.bitcast(builder.load(field_pointer(builder, struct, self.args[0], name)), ir.DoubleType())
        return self.splat(builder.fptrunc(value, self.element))

    def pointer(self, address: ir.Value) -> ir.Value:
        return self.builder.inttoptr(address, I8.as_pointer())

    def at(self, pointer: ir.Value, count: ir.Value | int, step: ir.Value | int = 1) -> ir.Value:
        return self.builder.gep(pointer, [self.builder.mul(word(count), word(step))])

    def least(self, a: ir.Value, b: ir.Value | int) -> ir.Value:
        return self.builder.select(self.builder.icmp_signed("<", a, word(b)), a, word(b))

    def constant(self, value: float) -> ir.Value:
        return ir.Constant(self.type, [float(value)] * self.lanes)

    def splat(self, scalar: ir.Value) -> ir.Value:
        vector = self.builder.insert_element(ir.VectorType(scalar.type, self.lanes)(ir.Undefined), scalar, I32(0))
        return self.shuffle(vector, vector, [0] * self.lanes)

    def shuffle(self, a: ir.Value, b: ir.Value, picks: Sequence[int]) -> ir.Value:
        return self.builder.shuffle_vector(a, b, ir.VectorType(I32, len(picks))(list(picks)))

    def mask(self, byte_count: ir.Value) -> ir.Value:
        """The lanes that lie within the first `byte_count` bytes."""
        offsets = ir.VectorType(I32, self.lanes)(list(range(0, self.bytes, self.itemsize)))
        return self.builder.icmp_signed(
            "<", offsets, self.splat(self.builder.trunc(self.least(byte_count, self.bytes), I32))
        )

    def load_element(self, pointer: ir.Value) -> ir.Value:
        return self.builder.load(self.builder.bitcast(pointer, self.element.as_pointer()), align=self.itemsize)

    def load(self, pointer: ir.Value, mask: ir.Value | None = None) -> ir.Value:
        pointer = self.builder.bitcast(pointer, self.type.as_pointer())
        if mask is None:
            return self.builder.load(pointer, align=self.itemsize)
        return self._call("masked.load.{}.p0", self.type, pointer, I32(self.itemsize), mask, self.zero)

    def store(self, vector: ir.Value, pointer: ir.Value, mask: ir.Value | None = None) -> None:
        pointer = self.builder.bitcast(pointer, self.type.as_pointer())
        if mask is None:
            self.builder.store(vector, pointer, align=self.itemsize)
        else:
            self._call("masked.store.{}.p0", ir.VoidType(), vector, pointer, I32(self.itemsize), mask)

    def prefetch(self, pointer: ir.Value) -> None:
        """Into the L2 cache. Any address will do."""
        self._call("prefetch.p0", ir.VoidType(), pointer, I32(0), I32(2), I32(1))

    def multiply_add(self, a: ir.Value, b: ir.Value, total: ir.Value) -> ir.Value:
        return self._call("fmuladd.{}", self.type, a, b, total)

    def larger(self, a: ir.Value, b: ir.Value) -> ir.Value:
        """`b` if either is NaN."""
        return self.builder.select(self.builder.fcmp_ordered(">", a, b), a, b)

    def magnitude(self, vector: ir.Value) -> ir.Value:
        return self._call("fabs.{}", self.type, vector)

    def square_root(self, vector: ir.Value) -> ir.Value:
        return self._call("sqrt.{}", self.type, vector)

    def larger_magnitude(self, a: ir.Value, b: ir.Value) -> ir.Value:
        """Return the larger of two magnitudes. They are compared as integers, so NaN is the largest of all."""
        builder, bits = self.builder, ir.VectorType(ir.IntType(8 * self.itemsize), self.lanes)
        a, b = builder.bitcast(a, bits), builder.bitcast(b, bits)
        return builder.bitcast(builder.select(builder.icmp_signed(">", a, b), a, b), self.type)

    def any(self, mask: ir.Value) -> ir.Value:
        bits = ir.IntType(self.lanes)
        return self.builder.icmp_unsigned("!=", self.builder.bitcast(mask, bits), bits(0))

    def clamp(self, vector: ir.Value, low: ir.Value, high: ir.Value) -> ir.Value:
        """NaN stays NaN."""
        vector = self.larger(low, vector)
        return self.builder.select(self.builder.fcmp_ordered("<", high, vector), high, vector)

    def loop(
        self,
        start: ir.Value | int,
        end: ir.Value,
        step: int,
        body: Callable[..., Values | None],
        carried: Sequence[ir.Value] = (),
    ) -> Values:
        """`carried = body(index, *carried)` for each index in the range. Returns the last `carried`."""
        builder = self.builder
        before = builder.block
        test, inside, after = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        firsts = [word(start), *carried]
        phis = [builder.phi(value.type) for value in firsts]
        builder.cbranch(builder.icmp_signed("<", phis[0], end), inside, after)
        builder.position_at_end(inside)
        results = body(*phis) or []
        for phi, first, later in zip(phis, firsts, [builder.add(phis[0], I64(step)), *results], strict=True):
            phi.add_incoming(first, before)
            phi.add_incoming(later, builder.block)
        builder.branch(test).set_metadata("llvm.loop", self._left_as_written())
        builder.position_at_end(after)
        return phis[1:]

    def changed_if(self, flag: ir.Value, vectors: Values, change: Callable[[], Values]) -> Values:
        """Return `change()` if the word `flag` is not 0, and else `vectors`."""
        builder = self.builder
        before = builder.block
        with builder.if_then(builder.icmp_signed("!=", flag, I64(0))):
            changed, inside = change(), builder.block
        phis = [builder.phi(self.type) for _ in vectors]
        for phi, old, new in zip(phis, vectors, changed, strict=True):
            phi.add_incoming(old, before)
            phi.add_incoming(new, inside)
        return phis

    def cases(self, selector: ir.Value, values: Sequence[int], body: Callable[[int], None]) -> None:
        """Runs `body(value)` for the value that `selector` has, if it is one of `values`."""
        builder = self.builder
        after = builder.append_basic_block()
        switch = builder.switch(selector, after)
        for value in values:
            block = builder.append_basic_block()
            switch.add_case(I64(value), block)
            builder.position_at_end(block)
            body(value)
            builder.branch(after)
        builder.position_at_end(after)

    def _left_as_written(self) -> ir.MDValue:
        """Unrolling these loops would multiply the time to compile them, and gain nothing."""
        module = self.builder.module
        hint = module.add_metadata(["llvm.loop.unroll.disable"])
        identity = module.add_metadata([self.builder.block.name])
        identity.operands = (identity, hint)
        return identity

    def _call(self, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
        module, name = self.builder.module, "llvm." + name.format(f"v{self.lanes}f{self.itemsize * 8}")
        declared = module.globals.get(name)
        function = declared or ir.Function(module, ir.FunctionType(result, [arg.type for arg in args]), name)
        return self.builder.call(function, args)
