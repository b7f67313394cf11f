"""Says what keeps an op from the limit of its unit, from the tallies of its kernels."""

from collections.abc import Sequence

from tvm_qcom.compiler.codegen.hexagon.tally import Counted, Tally
from tvm_qcom.graph import Node
from tvm_qcom.graph.attributes import AttentionAttrs
from tvm_qcom.graph.ir import Arithmetic
from tvm_qcom.schedules.hexagon.program import HexagonProgram
from tvm_qcom.targets import limits

ON_THE_MATRIX_UNIT = (
    "it has too few products for each result to fill the unit's tiles, or to keep the unit busy "
    "while HVX moves and rounds the results"
)
_MOST = 0.5
"""The share of an op's packets from which one kind of work is named as the cause."""
_FEW_PRODUCTS = 16
"""Rounding and storing a vector of results costs about as much as this many products in a sum."""


def limit_of(node: Node) -> int:
    """The most MACs that HVX can do in a packet, on the operands that the node's kernel has."""
    byte_limit = limits.MACS_PER_PACKET["8-bit"]
    if node.op == "block_dense":  # It rounds its input to bytes.
        return byte_limit
    if isinstance(node.attrs, AttentionAttrs) and node.attrs.approximate:
        return limits.MACS_PER_PACKET["16-bit by 16-bit"]
    if node.fusion.byte_products > 1:
        return byte_limit // node.fusion.byte_products
    return limits.macs_per_packet(x.dtype for x in node.inputs[:2])


def thread_packets(kernels: Sequence[Counted], threads: int) -> float:
    """The packets of the longest thread, if each kernel shares its work evenly."""
    return sum(kernel.tally.packets / min(kernel.most_threads, threads) for kernel in kernels)


def limiter(program: HexagonProgram, op: int, kernels: Sequence[Counted], main: Counted) -> str:
    """The largest loss of the program's node ``op``, in words. ``main`` is one of its kernels."""
    node, threads = program.graph.nodes[op], program.target.hvx_units
    total = Tally()
    for kernel in kernels:
        total = total.plus(kernel.tally)
    if not total.packets:
        return limits.DEPENDS_ON_DATA
    if total.scalar >= _MOST * total.packets:
        return f"about {total.scalar / total.packets:.0%} of its packets are in scalar loops"
    if node.fusion.floats.arithmetic is Arithmetic.IEEE:
        return "it rounds as IEEE does, because the last bit of its results matters"
    busy_threads = total.packets / thread_packets(kernels, threads)
    losses = {f"it keeps {busy_threads:.0f} of {threads} threads busy": threads / busy_threads}
    if node.macs and total.multiplying:
        losses[_beside_multiplies(total, main)] = total.packets / total.multiplying
        useful = node.macs / (limit_of(node) * total.multiplying)
        losses[_within_multiplies(node, useful)] = 1 / useful
    else:
        values = max(tensor.size for tensor in (*node.inputs, *node.outputs))
        each = f"its vector code takes about {total.packets / values:.1f} packets for each value"
        losses[each] = threads  # Idle threads are the cause only if all but one are idle.
    return max(losses, key=losses.__getitem__)


def _beside_multiplies(total: Tally, main: Counted) -> str:
    preparing = 1 - main.tally.packets / total.packets
    if preparing >= _MOST:
        return f"about {preparing:.0%} of its packets change layouts or prepare operands"
    return "most of its packets load, shuffle or convert values, and do not multiply"


def _within_multiplies(node: Node, useful: float) -> str:
    products = max(node.macs // node.output.size, 1)
    if products < _FEW_PRODUCTS:
        return f"each result sums only {products} product(s), so rounding and storing it cost more"
    others = "its gates" if node.op == "recurrent" else "scales and functions"
    return (
        f"about {useful:.0%} of what it multiplies are the model's products, and the rest is "
        f"idle lanes or {others}"
    )
