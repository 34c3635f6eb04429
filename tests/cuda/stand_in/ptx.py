"""Runs a kernel's PTX on the CPU, for all its threads at once, and checks each access to memory.

A register is an array with 64 bits for each thread. The threads that are furthest behind run next, so those that took
different branches meet again. Approximate instructions are computed exactly. An unknown one raises.
"""

import operator
import re
from functools import reduce

import numpy as np

TYPES = {
    f"{kind}{bits}": np.dtype(f"{kind.replace('b', 'u').replace('s', 'i')}{bits // 8}")
    for kind in "bus"
    for bits in (8, 16, 32, 64)
}
TYPES |= {"f16": np.dtype("f2"), "f32": np.dtype("f4"), "f64": np.dtype("f8"), "pred": np.dtype("u1")}
WINDOWS = {"shared": 1 << 56, "local": 2 << 56, "table": 3 << 56}  # where these lie among generic addresses
ROUNDINGS = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
RELATIONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
RELATIONS |= {"lo": operator.lt, "ls": operator.le, "hi": operator.gt, "hs": operator.ge}
PLAIN = {
    "add": np.add, "sub": np.subtract, "neg": np.negative, "abs": np.abs, "min": np.fmin, "max": np.fmax,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "rem": np.fmod, "sqrt": np.sqrt,
    "ex2": np.exp2, "lg2": np.log2, "sin": np.sin, "cos": np.cos, "tanh": np.tanh, "rcp": np.reciprocal,
    "rsqrt": lambda x: 1 / np.sqrt(x), "copysign": lambda sign, x: np.copysign(x, sign),
}  # fmt: skip
ENDED = 1 << 30


def unsigned(dtype):
    return np.dtype(f"u{dtype.itemsize}")


def exact(x):
    return x.astype(object)


def wrapped(x, dtype):
    return (x & (1 << 8 * dtype.itemsize) - 1).astype(unsigned(dtype)).view(dtype)


class Function:
    def __init__(self, head, body):
        *results, parameters = [
            re.findall(r"([\w$]+)(?:\[\d+\])?\s*(?:,|$)", x.strip()) for x in re.findall(r"\((.*?)\)", head, re.S)
        ]
        self.results, self.parameters = results[0] if results else [], parameters
        self.code, self.labels = [], {}
        for statement in re.sub(r"^\s*[{}]\s*$", "", re.sub(r"([\w$]+:)", r"\1;", body), flags=re.M).split(";"):
            statement = re.sub(r"^[\s{}]+", "", statement).strip()
            if statement.endswith(":"):
                self.labels[statement[:-1]] = len(self.code)
            elif statement and not statement.startswith("."):
                guard, name, rest = re.fullmatch(r"(?:@(\S+)\s+)?(\S+)\s*(.*)", statement, re.S).groups()
                operands = re.findall(r"[{(\[].*?[})\]]|[^,\s]+", rest, re.S)
                self.code.append((guard, *name.split(".", 1)[:1], name.split(".")[1:], operands))


class Module:
    def __init__(self, text):
        text = re.sub(r"//.*|^\s*\.(loc|file)\s.*", "", text, flags=re.M)
        self.functions, self.addresses, self.sizes, table = {}, {}, {"shared": 0, "local": 0}, bytearray()
        for head, body in re.findall(r"\.(?:entry|func)\s([^{;]*)\{\n(.*?)\n\}(?=\s*(?:\.[vwfe]|\Z))", text, re.S):
            self.functions[re.search(r"([\w$]+)\s*\(", head)[1]] = Function(head, body)
        pattern = r"\.(shared|local|global|const) \.align \d+ \.(\w+)\s+([\w$]+)(?:\[(\d+)\])?(?: = \{?([^};]*))?"
        for space, kind, name, count, items in re.findall(pattern, text):
            size = -(-int(count or 1) * TYPES[kind].itemsize // 16) * 16
            if space in self.sizes:
                self.addresses[name], self.sizes[space] = self.sizes[space], self.sizes[space] + size
            else:
                self.addresses[name] = WINDOWS["table"] + len(table)
                table += np.array([int(x) for x in items.split(",") if x], TYPES[kind]).tobytes().ljust(size, b"\0")
        self.table = np.frombuffer(table, np.uint8)

    def launch(self, name, blocks, width, arguments, memory):
        """`memory.locate(addresses, size)` checks global addresses, and gives an array of bytes and places in it."""
        function, threads = self.functions[name], np.arange(blocks * width)
        registers = {"%tid.x": threads % width, "%ctaid.x": threads // width, "%ntid.x": width, "%nctaid.x": blocks}
        registers |= {f"{x}+0": value for x, value in zip(function.parameters, arguments, strict=True)}
        registers = {name: np.broadcast_to(x, threads.shape).astype(np.uint64) for name, x in registers.items()}
        with np.errstate(all="ignore"):
            Grid(self, blocks, width, memory).run(function, registers, threads)


class Grid:
    def __init__(self, module, blocks, width, memory):
        self.module, self.width, self.memory, self.count = module, width, memory, blocks * width
        counts = {"shared": blocks, "local": self.count}
        self.spaces = {name: np.full(size * counts[name], 0xFF, np.uint8) for name, size in module.sizes.items()}

    def run(self, function, registers, threads):
        places, waiting = np.full(self.count, ENDED), np.zeros(self.count, bool)
        places[threads] = 0
        stops = set(function.labels.values())
        while (place := np.where(waiting, ENDED, places).min()) < ENDED or waiting.any():
            if place == ENDED:
                for block in np.where(waiting, places, -1).reshape(-1, self.width):
                    assert len(set(block)) == 1, "only some of a block's threads reach a barrier"
                waiting[:] = False
                continue
            here = np.flatnonzero((places == place) & ~waiting)
            while True:
                guard, op, words, operands = function.code[place]
                self.registers, place = registers, place + 1
                self.active = here[(registers[guard.lstrip("!")][here] != 0) != (guard[0] == "!")] if guard else here
                if op in ("bra", "ret", "bar", "barrier") or place in stops:
                    places[here] = place
                if op in ("bra", "ret"):
                    places[self.active] = function.labels[operands[0]] if op == "bra" else ENDED
                elif op in ("bar", "barrier"):
                    waiting[here] = True
                elif len(self.active):
                    self.execute(op, words, operands)
                if op in ("bra", "ret", "bar", "barrier") or place in stops:
                    break

    def get(self, operand, dtype):
        if operand in self.registers:
            bits = self.registers[operand][self.active]
        elif operand[0] == "!":
            return self.get(operand[1:], dtype) ^ 1
        elif re.match(r"0[fd]", operand):
            bits = np.full(len(self.active), int(operand[2:], 16), np.uint64)
        else:  # a register that was never written holds rubbish
            is_number = re.match(r"-?\d", operand)
            number = int(operand.rstrip("U"), 0) if is_number else self.module.addresses.get(operand, 0xBAD)
            bits = np.full(len(self.active), number % 2**64, np.uint64)
        return bits.astype(unsigned(dtype)).view(dtype)

    def set(self, name, x):
        bits = x.astype(np.int64).view(np.uint64) if x.dtype.kind in "ib" else x.view(unsigned(x.dtype))
        self.registers.setdefault(name, np.zeros(self.count, np.uint64))[self.active] = bits

    def execute(self, op, words, operands):
        types = [TYPES[word] for word in words if word in TYPES]
        if op in ("ld", "st"):
            return self.access(op, words, types[0], *(operands if op == "ld" else operands[::-1]))
        if op == "call":
            return self.call(operands)
        target, *sources = operands
        dtype = types[-1]
        if "{" in target + sources[0]:
            return self.repack(target, sources[0], dtype)
        values = [self.get(x, dtype) for x in sources]
        if "ftz" in words and dtype == np.float32:
            values = [np.where(np.abs(x) < np.finfo(dtype).tiny, np.copysign(0, x), x) for x in values]
        result = self.compute(op, words, types, values, sources)
        return self.set(
            target, np.clip(np.nan_to_num(result), 0, 1) if "sat" in words and types[0].kind == "f" else result
        )

    def compute(self, op, words, types, values, sources):
        dtype, (x, *others), bits = types[-1], values, 8 * types[-1].itemsize
        if op in PLAIN:
            result = PLAIN[op](*values)
            if op in ("add", "sub") and {"rz", "rm", "rp"} & set(words):
                return rounded(PLAIN[op](*(each.astype(np.longdouble) for each in values)), dtype, words)
            return np.where(np.isnan(x) | np.isnan(others[0]), np.nan, result) if "NaN" in words else result
        match op:
            case "mov":
                return x != 0 if "pred" in words else x
            case "cvta":
                return x + np.uint64(WINDOWS.get(words[-2], 0)) * np.uint64(1 if "to" not in words else 2**64 - 1)
            case "not":
                return x ^ 1 if "pred" in words else ~x
            case "selp":
                return np.where(self.get(sources[2], TYPES["pred"]), x, others[0])
            case "cvt":
                return converted(x, types[0], words)
            case "setp":
                unordered = np.isnan(x) | np.isnan(others[0])
                if words[0] in ("nan", "num"):
                    return unordered == (words[0] == "nan")
                return np.where(unordered, words[0].endswith("u"), RELATIONS[words[0][:2]](x, others[0]))
            case "shl" | "shr":
                count = np.minimum(self.get(sources[1], TYPES["u32"]), bits).astype(dtype)
                return x << count if op == "shl" else x >> count
            case "shf":
                both, count = (
                    others[0].astype(np.uint64) << 32 | x,
                    others[1] & 31 if "wrap" in words else np.minimum(others[1], 32),
                )
                return (both << count >> 32 if "l" in words else both >> count).astype(dtype)
            case "bfe" | "bfi":
                start, length = (exact(self.get(each, TYPES["u32"])) for each in sources[-2:])
                mask = (1 << length) - 1
                if op == "bfi":
                    return wrapped(exact(others[0]) & ~(mask << start) | (exact(x) & mask) << start, dtype)
                field = exact(x) >> start & mask
                return wrapped(field - (field >> length - 1 << length) * (dtype.kind == "i"), dtype)
            case "prmt":
                both = others[0].astype(np.uint64) << 32 | x
                return reduce(
                    operator.or_, [(both >> 8 * (others[1] >> 4 * k & 7) & 255) << 8 * k for k in range(4)]
                ).astype(dtype)
            case "clz":
                return np.array([bits - each.bit_length() for each in x.tolist()], np.uint32)
            case "div":
                return x / others[0] if dtype.kind == "f" else (x - np.fmod(x, others[0])) // others[0]
            case "mul" | "mad" | "fma" if dtype.kind == "f":
                wide = [each.astype(np.longdouble if bits == 64 else np.float64) for each in values]
                return x * others[0] if op == "mul" else rounded(wide[0] * wide[1] + wide[2], dtype, words)
            case "mul" | "mad":
                if "wide" in words:
                    dtype = np.dtype(f"{dtype.kind}{2 * dtype.itemsize}")
                product = (
                    wrapped(exact(x) * exact(others[0]) >> bits, dtype)
                    if "hi" in words
                    else x.astype(dtype) * others[0]
                )
                return product + self.get(sources[2], dtype) if op == "mad" else product
        raise NotImplementedError(".".join([op, *words]))

    def repack(self, target, source, dtype):
        parts = re.findall(r"[^{},\s]+", target if "{" in target else source)
        part = np.dtype(f"u{dtype.itemsize // len(parts)}")
        if "{" in source:
            self.set(target, np.stack([self.get(x, part) for x in parts], 1).view(dtype)[:, 0])
        for place, name in enumerate(parts if "{" in target else []):
            self.set(name, self.get(source, dtype)[:, None].view(part)[:, place])

    def call(self, operands):
        *results, name, arguments = operands
        function, outer, active = self.module.functions[name], self.registers, self.active

        def renamed(registers, old, new):
            pairs = dict(zip(old, new, strict=True))
            return {
                f"{pairs[x]}+{at}": bits
                for key, bits in registers.items()
                for x, _, at in [key.partition("+")]
                if x in pairs
            }

        self.run(function, inner := renamed(outer, re.findall(r"\w+", arguments), function.parameters), active)
        outer |= renamed(inner, function.results, re.findall(r"\w+", "".join(results)))

    def access(self, op, words, dtype, data, place):
        base, _, offset = place.strip("[]").partition("+")
        names = re.findall(r"[^{},\s]+", data)
        if "param" in words:
            for lane, name in enumerate(names):
                key = f"{base}+{int(offset or 0) + lane * dtype.itemsize}"
                self.set(name, self.get(key, dtype)) if op == "ld" else self.set(key, self.get(name, dtype))
            return
        addresses = self.get(base, TYPES["u32" if "shared" in words else "u64"]).astype(np.int64) + int(offset or 0)
        size = dtype.itemsize * len(names)
        addresses = (addresses & 0xFFFFFFFF if "shared" in words else addresses) | WINDOWS.get(words[0], 0)
        assert not (addresses % size).any(), f"a misaligned access: {op} {words} {place}"
        memory, places = self.locate(addresses, size)
        elements = memory[: len(memory) // dtype.itemsize * dtype.itemsize].view(dtype)
        for lane, name in enumerate(names):
            if op == "ld":
                self.set(name, elements[places // dtype.itemsize + lane])
            else:
                elements[places // dtype.itemsize + lane] = self.get(name, dtype)

    def locate(self, addresses, size):
        space = next((name for name, start in WINDOWS.items() if addresses[0] >> 56 == start >> 56), None)
        if space is None:
            return self.memory.locate(addresses, size)
        places, extent = addresses - WINDOWS[space], self.module.sizes.get(space, len(self.module.table))
        assert ((places >= 0) & (places + size <= extent)).all(), f"an access outside {space} memory"
        if space == "table":
            return self.module.table, places
        return self.spaces[space], places + extent * (self.active // self.width if space == "shared" else self.active)


def rounded(wide, dtype, words):
    near = wide.astype(dtype)
    if not (modes := {"rz", "rm", "rp"} & set(words)):
        return near
    goal = {"rz": 0, "rm": -np.inf, "rp": np.inf}[modes.pop()]
    overshoots = np.abs(near) > np.abs(wide) if goal == 0 else near > wide if goal < 0 else near < wide
    return np.where(overshoots, np.nextafter(near, dtype.type(goal)), near)


def converted(x, dtype, words):
    x = ROUNDINGS[words[0]](x) if words[0] in ROUNDINGS else x
    if x.dtype.kind == "f" and dtype.kind != "f":  # it saturates, and NaN becomes 0
        return np.clip(np.nan_to_num(x).astype(np.longdouble), np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
    return rounded(x, dtype, words) if dtype.kind == "f" else x.astype(dtype)
