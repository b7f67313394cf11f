"""The op ``rotate``, which turns pairs of channels: a rotary position embedding."""

from tvm import tirx

from tvm_qcom.graph.attributes import RotateAttrs
from tvm_qcom.graph.definitions.scope import Expr, Scope, Stage, broadcast_index, extent, working


def pairing(channel: Expr, pairs: Expr, *, interleaved: bool) -> tuple[Expr, Expr, Expr]:
    """A channel's partner, the number of their pair, and the sign of its sine.

    For a channel past those that are turned, all three are valid and mean nothing.
    """
    channel = tirx.Select(channel < 2 * pairs, channel, 0)
    if interleaved:
        is_first, partner, pair = tirx.EQ(channel & 1, 0), channel ^ 1, channel >> 1
    else:
        is_first = channel < pairs
        partner = tirx.Select(is_first, channel + pairs, channel - pairs)
        pair = tirx.min(channel, partner)
    return partner, pair, tirx.Select(is_first, -1.0, 1.0)


def rotate(scope: Scope, x: Stage, cos: Stage, sin: Stage) -> Stage:
    interleaved, (*sizes, pairs) = scope.node.attrs_as(RotateAttrs).interleaved, extent(cos)

    def turned(*index: Expr) -> Expr:
        *head, channel = index
        partner, pair, sign = pairing(channel, pairs, interleaved=interleaved)
        cosine, sine = (working(table(*broadcast_index(sizes, head), pair)) for table in (cos, sin))
        own = working(x(*index))
        total = own * cosine + working(x(*head, partner)) * sine * sign
        return scope.store(tirx.Select(channel < 2 * pairs, total, own))

    return scope.result(turned)
