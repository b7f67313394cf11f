"""The packet scheduler, on random straight-line programs."""

import itertools
from typing import NamedTuple

import numpy as np
import pytest
from tvm import tirx

from tvm_qcom.compiler.codegen.hexagon import lowering, packets
from tvm_qcom.schedules.hexagon.builder import VECTOR, Builder

UNKNOWN_EFFECTS = [
    lambda b, x: b.emit(tirx.Evaluate(tirx.call_llvm_intrin("void", "llvm.hexagon.Y2.dczeroa", x))),
    lambda b, x: b.emit(tirx.Evaluate(tirx.call_extern("int32", "wait", x))),
    lambda b, x: b.let(tirx.call_extern("int32", "poll") + 1),
    lambda b, x: b.emit(tirx.While(tirx.call_extern("bool", "busy"), tirx.Evaluate(0))),
]


class Effects(NamedTuple):
    """The names that a statement reads and writes, as the test knows them."""

    reads: frozenset = frozenset()
    writes: frozenset = frozenset()
    is_barrier: bool = False

    def must_precede(self, later):
        conflict = self.writes & (later.reads | later.writes) or self.reads & later.writes
        return self.is_barrier or later.is_barrier or bool(conflict)


class RandomProgram:
    """Emits one statement at a time, and notes its effects."""

    def __init__(self, seed, length):
        self.rng, self.b, self.effects = np.random.default_rng(seed), Builder(ordered=True), []
        self.buffers = dict(zip("ABC", self.b.buffers(*"ABC"), strict=True))
        self.values = {"vector": {}, "scalar": {}, "mask": {}}
        self.load(), self.scalar_load(), self.compare()
        name, first = self.pick("vector")
        self.cell = self.b.cell(first)
        self.note([], ["cell"]), self.note([name], ["cell"])
        actions = [self.load, self.scalar_load, self.compare, self.store, self.masked_store]
        actions += [self.read_cell, self.write_cell, self.prefetch, *[self.arithmetic] * 7]
        for _ in range(length):
            self.unknown() if self.rng.random() < 0.03 else self.choose(actions)()

    def choose(self, items):
        return items[self.rng.integers(len(items))]

    def pick(self, kind):
        return self.choose(list(self.values[kind].items())[-8:])

    def place(self):
        name = self.choose("ABC")
        return name, self.buffers[name], int(self.rng.integers(4)) * VECTOR

    def note(self, reads, writes):
        self.effects.append(Effects(frozenset(reads), frozenset(writes)))

    def define(self, kind, value, *reads):
        name = len(self.effects)
        self.values[kind][name] = value
        self.note(reads, [name])

    def load(self):
        name, buffer, offset = self.place()
        self.define("vector", self.b.load(buffer, offset), name)

    def scalar_load(self):
        name, buffer, offset = self.place()
        self.define("scalar", self.b.load(buffer, offset, "int32"), name)

    def compare(self):
        name, x = self.pick("vector")
        self.define("mask", self.b.vgtw(x, x), name)

    def arithmetic(self):
        operation, *kinds = self.choose(
            [
                ("vaddw", "vector", "vector"),
                ("vrmpybus_acc", "vector", "vector", "scalar"),
                ("vmpyewuh", "vector", "vector"),
                ("vasrw", "vector", "scalar"),
                ("vdelta", "vector", "vector"),
                ("vmux", "mask", "vector", "vector"),
            ]
        )
        names, operands = zip(*map(self.pick, kinds), strict=True)
        self.define("vector", getattr(self.b, operation)(*operands), *names)

    def store(self):
        (target, buffer, offset), (name, x) = (
            self.place(),
            self.pick(self.choose(["vector", "scalar"])),
        )
        self.b.store(buffer, offset, x)
        self.note([name], [target])

    def masked_store(self):
        target, buffer, offset = self.place()
        (name, x), (mask_name, mask) = self.pick("vector"), self.pick("mask")
        self.b.store_masked(buffer, offset, x, mask)
        self.note([name, mask_name], [target])

    def prefetch(self):
        name, offset = self.pick("scalar")
        self.b.prefetch(self.place()[1], offset, VECTOR)
        self.note([name], [])

    def read_cell(self):
        self.define("vector", self.cell.get(), "cell")

    def write_cell(self):
        name, x = self.pick("vector")
        self.cell.set(x)
        self.note([name], ["cell"])

    def unknown(self):
        self.choose(UNKNOWN_EFFECTS)(self.b, self.b.address(self.buffers["A"], 0))
        self.effects.append(Effects(is_barrier=True))


def new_positions(body):
    """Where each statement is after scheduling. No statement may be lost or repeated."""
    ordered = list(packets.order(body).seq)
    assert len(ordered) == len(body.seq)
    position = {statement.__chandle__(): i for i, statement in enumerate(ordered)}
    return [position[statement.__chandle__()] for statement in body.seq]


@pytest.mark.parametrize("seed", range(12))
def test_every_dependency_and_barrier_is_kept(seed):
    program = RandomProgram(seed, 150)
    *positions, _ = new_positions(program.b.finish().body)  # The builder adds an empty statement.
    assert len(positions) == len(program.effects)
    assert positions != sorted(positions)
    for (i, earlier), (j, later) in itertools.combinations(enumerate(program.effects), 2):
        assert positions[i] < positions[j] or not earlier.must_precede(later), (i, j)


@pytest.mark.parametrize("effect", [None, *UNKNOWN_EFFECTS])
def test_a_load_fills_the_wait_for_another_unless_an_unknown_effect_is_between(effect):
    b = Builder(ordered=True)
    source, result = b.buffers("source", "result")
    b.store(result, 0, b.vasrw(b.load(source, 0), 1))
    if effect:
        effect(b, b.address(result, 0))
    b.store(result, VECTOR, b.vasrw(b.load(source, VECTOR), 1))
    positions = new_positions(b.finish().body)
    first_shift, second_load = positions[1], positions[4 if effect else 3]
    assert (second_load < first_shift) == (effect is None)


def test_a_long_chain_of_vectors_is_lowered_without_being_expanded():
    b = Builder(ordered=True)
    source, result = b.buffers("source", "result")
    older, newer = b.load(source, 0), b.load(source, VECTOR)
    for _ in range(100):  # Written out, the last sum would have over 10**20 terms.
        older, newer = newer, b.vaddw(older, newer)
    b.store(result, 0, newer)
    assert lowering.to_llvm(b.finish(), 68).count("call <32 x i32> @llvm.hexagon.V6.vaddw") == 100
