"""Turns a narrow layer and its form into the kernel's spec and constants, and launches it."""

import math

import numpy as np

from tvm_qcom.graph import Node, overflow
from tvm_qcom.graph.fixed_point import limits
from tvm_qcom.schedules.hexagon import epilogue
from tvm_qcom.schedules.hexagon.builder import VECTOR
from tvm_qcom.schedules.hexagon.conv import weights
from tvm_qcom.schedules.hexagon.conv.geometry import WORD
from tvm_qcom.schedules.hexagon.halfwords import epilogue as halfwords
from tvm_qcom.schedules.hexagon.narrow import kernel, strands, tasks, words
from tvm_qcom.schedules.hexagon.narrow.bundles import LANES, blocks
from tvm_qcom.schedules.hexagon.narrow.forms import Form
from tvm_qcom.schedules.hexagon.narrow.kernel import NarrowSpec, Operands, Reads, Step
from tvm_qcom.schedules.hexagon.narrow.strands import StrandSpec
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.schedules.hexagon.requantize import splats
from tvm_qcom.schedules.program import Buffer, Kernel, Role


def lower(node: Node, form: Form, program: HexagonProgram) -> None:
    (x, w), bundles, division = node.inputs[:2], form.bundles, form.division
    source = program.read(x, form.source)
    source_row_bytes = form.source.items // (bundles.shape.images * bundles.shape.size[0])
    tables = tasks.tables(division, source_row_bytes)
    # A run's two offsets count vectors where they can, so that TVM sees them to be aligned.
    units = [VECTOR if not (offsets % VECTOR).any() else 1 for offsets in tables.runs.T[:2]]
    tables.runs[:, :2] //= units

    centred = weights.centred(w)
    packed, steps = _pack(form, weights.signed_pieces(centred))
    kept, placed = _place_steps(form, steps)
    channels = np.array([windows[0].channels for windows in blocks(bundles, form.block_words)])
    in_lanes = channels[..., None].repeat(LANES, axis=2)
    plan_epilogue = halfwords.plan_absorbed if node.fusion.join else epilogue.plan
    finish, constants = plan_epilogue(node, in_lanes)
    zero_point = x.zero_point - limits(x.dtype)[0]  # The strands are unsigned.
    own_bias = 0 if node.fusion.join else overflow.limited_bias(node)  # A join adds it later.
    bias = own_bias - zero_point * centred.sum((1, 2, 3))

    shortest, *longer = np.unique(strands.Run(*tables.runs.T).whole_vectors).tolist()
    is_unrolled = not longer and (shortest + 1) * bundles.input_words <= strands.MOST_UNROLLED
    live = bundles.live_words
    spec = NarrowSpec(
        strands=StrandSpec(
            signed=x.dtype == "int8",
            words=bundles.input_words,
            kept=kept,
            vectors=division.strand_vectors,
            last_lane_bytes=(bundles.row_bytes - 1) % bundles.lane_bytes + 1,
            whole_vectors=shortest if is_unrolled else None,
            usual_vectors=round(tables.runs[:, 2].mean()),
            source_unit=units[0],
            place_unit=units[1],
        ),
        reads=_reads(form, source, source_row_bytes),
        tasks=division.tasks,
        packets=round(form.packets),
        usual_tiles=round(len(tables.tiles) / division.tasks),
        usual_runs=round(len(tables.runs) / division.tasks),
        row_lanes=division.row_lanes,
        tile=division.tile,
        blocks=form.blocks,
        block_words=form.block_words,
        word_sums=bundles.word_sums,
        windows=math.prod(bundles.shape.pool),
        joins_planes=bool(node.fusion.join),
        turns=form.turns,
        turn_steps=form.turn_steps,
        steps=placed if form.is_unrolled else None,
        # The first word stands in for those that are only padding.
        word_order=tuple(live.index(i) if i in live else 0 for i in range(bundles.output_words)),
        epilogue=finish,
    )

    def integers(values: np.ndarray) -> Buffer:
        return program.constant(values.astype(np.int32))

    lanes = division.row_lanes + division.tile * LANES if division.wraps else 1
    operands = Operands(
        source=source,
        zero_point=integers(splats(np.array([zero_point], np.uint8))),
        dealing=integers(words.constants(bundles.input_words, deals=True)),
        shuffling=integers(words.constants(bundles.output_words, deals=False)),
        headers=integers(tables.headers),
        borders=integers(tables.borders),
        runs=integers(tables.runs),
        tiles=integers(tables.tiles),
        lanes=integers(np.arange(lanes) % division.row_lanes),
        offsets=integers(np.array([step.offset for step in placed])),
        weights=program.mark_weights(program.constant(packed)),
        bias=integers(bias[in_lanes]),
        constants=program.constant(constants),
    )
    residual = [program.read(node.inputs[-1], form.result)] if node.fusion.residual else []
    result = program.write(node.output, form.result)
    program.launch(Kernel(kernel.narrow, spec, Role.MAIN), [*operands, *residual], [result])


def _pack(form: Form, pieces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weights as ``[block][window][turn][step][sum][4 inputs]``, and each step's row and word.

    Each piece of the weights repeats the steps. Further steps have weights of zero.
    """
    packed, steps, count = [], [], form.turns * form.turn_steps
    for windows in blocks(form.bundles, form.block_words):
        for block in windows:
            own = np.zeros((count, form.block_sums, WORD), np.int8)
            sums = np.arange(form.block_sums).reshape(-1, 1, 1, 1)
            for i, piece in enumerate(pieces):
                step = i * len(block.steps) + block.step_of
                own[step, sums, block.byte_of] = piece[block.channels]
            by_turn = own.reshape(form.turns, -1)
            packed.append(np.pad(by_turn, [(0, 0), (0, -by_turn.shape[1] % (2 * WORD))]))
            steps.append(np.resize(block.steps, (count, 2)))
    return np.array(packed), np.concatenate(steps)


def _place_steps(form: Form, steps: np.ndarray) -> tuple[tuple[int, ...], tuple[Step, ...]]:
    """The strands that the steps read, and where each step is in them."""
    bundles, division = form.bundles, form.division
    rows, phases = np.divmod(steps[:, 0], bundles.row_step)
    lanes, strands = np.divmod(steps[:, 1], bundles.input_words)
    kept, strands = np.unique(strands, return_inverse=True)
    rows += np.searchsorted(bundles.phases, phases) * division.phase_rows
    offsets = WORD * (strands * division.strand_vectors * LANES + rows * division.row_lanes + lanes)
    shifts = lanes - bundles.margin
    can_leave = division.wraps & (
        (shifts < 0) | (bundles.output_lanes + shifts > division.row_lanes)
    )
    return tuple(kept.tolist()), tuple(map(Step, offsets.tolist(), (shifts * can_leave).tolist()))


def _reads(form: Form, source: Buffer, row_bytes: int) -> Reads:
    bundles, division = form.bundles, form.division
    rows = min(division.phase_rows * bundles.row_step, bundles.shape.size[0])
    if division.columns == 1:
        return Reads(source.nbytes, rows * row_bytes, 1, 0)
    width = min(division.row_lanes * bundles.lane_bytes, row_bytes)
    return Reads(source.nbytes, width, rows, row_bytes if rows > 1 else 0)
