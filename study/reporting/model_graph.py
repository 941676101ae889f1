"""A module's computation graph, traced through autograd and plotted as a flow chart."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import seaborn as sns
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, Rectangle
from matplotlib.path import Path
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from study.reporting.plotting import FIGURE_WIDTH

# Autograd functions that become nodes. Any other passes its inputs on to its consumers.
OPERATION_LABELS = {
    "Add": "add",
    "AvgPool2D": "average pool",
    "Cat": "concatenate",
    "Convolution": "convolution",
    "Mean": "global average",
    "Mul": "multiply",
    "Sigmoid": "sigmoid",
    "Silu": "SiLU",
    "Split": "split",
    "Sub": "subtract",
    "UpsampleNearest2D": "upsample",
}
ROW_HEIGHT = 0.34  # inches
INDENT_WIDTH = 0.7  # inches per resolution level
LANE_WIDTH = 0.16  # inches between the vertical segments of skip connections
NODE_HALF_HEIGHT = 0.32  # rows
LAYER_COLOUR, OPERATION_COLOUR, INPUT_COLOUR = sns.color_palette("colorblind", 3)


@dataclass(frozen=True, eq=False)
class Node:
    """An input, a layer or an operation of a computation graph."""

    name: str  # the layer's qualified name; empty for an operation or an input
    kind: str  # the layer's class name, a value of `OPERATION_LABELS`, or "input"
    shape: tuple[int, ...]  # of the output, without the batch; empty if there are several outputs
    sources: tuple["Node", ...] = ()


def create_traced_input(channel_count: int, side: int) -> Tensor:
    """Return 1 x `channel_count` x `side` x `side` zeros with the `grad_fn` that tracing needs."""
    return torch.zeros(1, channel_count, side, side, requires_grad=True).clone()


def trace_graph(
    module: nn.Module, is_leaf: Callable[[nn.Module], bool], *inputs: Any
) -> list[Node]:
    """Run `module` in evaluation mode, and return its nodes in execution order.

    Args:
        module: The block or network to trace.
        is_leaf: Whether a submodule is one node, with its contents hidden.
        inputs: The arguments of `module`: results of `create_traced_input`, or dicts of them.
    """
    sequence_numbers: dict[Node, int] = {}
    producers: dict[Any, tuple[Node, ...]] = {}  # by autograd function

    def add_node(node: Node, functions: list[Any]) -> None:
        sequence_numbers[node] = functions[0]._sequence_nr()
        producers.update(dict.fromkeys(functions, (node,)))

    def find_sources(functions: list[Any]) -> tuple[Node, ...]:
        nodes = (node for function in functions if function for node in find_producers(function))
        return tuple(dict.fromkeys(nodes))

    def find_producers(function: Any) -> tuple[Node, ...]:
        if function not in producers:
            sources = find_sources([parent for parent, _ in function.next_functions])
            producers[function] = sources
            label = OPERATION_LABELS.get(type(function).__name__.partition("Backward")[0])
            if sources and label:
                shape = tuple(function._input_metadata[0].shape[1:])
                add_node(Node("", label, shape, sources), [function])
        return producers[function]

    def record_layer(name: str, layer: nn.Module, arguments: Any, output: Any) -> None:
        shape = tuple(output.shape[1:]) if isinstance(output, Tensor) else ()
        sources = find_sources(_list_autograd_functions(arguments))
        add_node(Node(name, type(layer).__name__, shape, sources), _list_autograd_functions(output))

    for tensor in tree_leaves(inputs):
        add_node(Node("", "input", tuple(tensor.shape[1:])), [tensor.grad_fn])
    with ExitStack() as hooks:
        for name, layer in _find_leaf_modules(module, is_leaf).items():
            hooks.enter_context(layer.register_forward_hook(partial(record_layer, name)))
        find_sources(_list_autograd_functions(module.eval()(*inputs)))
    return sorted(sequence_numbers, key=sequence_numbers.__getitem__)


def _list_autograd_functions(tensors: Any) -> list[Any]:
    return [tensor.grad_fn for tensor in tree_leaves(tensors) if tensor.grad_fn]


def _find_leaf_modules(
    module: nn.Module, is_leaf: Callable[[nn.Module], bool]
) -> dict[str, nn.Module]:
    """Return the outermost submodules that `is_leaf` accepts, by qualified name."""
    leaves: dict[str, nn.Module] = {}
    for name, layer in module.named_modules():
        if name and is_leaf(layer) and not any(name.startswith(f"{leaf}.") for leaf in leaves):
            leaves[name] = layer
    return leaves


def plot_graphs(
    graphs: Mapping[str, list[Node]], column_count: int = 1, is_network: bool = False
) -> Figure:
    """Plot each of `graphs`, which maps a title to nodes, in a grid of `column_count` columns.

    With `is_network`, layers show their names, and lower resolutions are indented.
    """
    panels = list(graphs.items())
    rows = [panels[start : start + column_count] for start in range(0, len(panels), column_count)]
    node_counts = [max(len(nodes) for _, nodes in row) for row in rows]
    height = ROW_HEIGHT * (sum(node_counts) + 2 * len(rows))
    figure = Figure((FIGURE_WIDTH, height), layout="constrained")
    grid = figure.subplots(len(rows), column_count, squeeze=False, height_ratios=node_counts)
    for axis in grid.flat:
        axis.set_axis_off()
    for axes, row, node_count in zip(grid, rows, node_counts, strict=True):
        for axis, (title, nodes) in zip(axes, row, strict=False):
            _draw_graph(axis, nodes, FIGURE_WIDTH / column_count, is_network)
            axis.set(title=title, ylim=(node_count - 0.5, -0.5))
    legend = "Blue: layers. Orange: operations. Sizes are channels x height x width."
    figure.supxlabel(legend, fontsize="small")
    return figure


def _draw_graph(axis: Axes, nodes: Sequence[Node], axis_width: float, is_network: bool) -> None:
    """Draw one node per row, with skip connections on the right. `axis_width` is in inches."""
    sides = sorted({node.shape[-1] for node in nodes if node.shape}, reverse=True)
    levels = [sides.index(node.shape[-1]) if node.shape else len(sides) - 1 for node in nodes]
    lefts = [INDENT_WIDTH * level if is_network else 0 for level in levels]
    node_width = 3.1 if is_network else 2.2
    for row, (node, left) in enumerate(zip(nodes, lefts, strict=True)):
        colour = LAYER_COLOUR if node.name else OPERATION_COLOUR if node.sources else INPUT_COLOUR
        fill = sns.set_hls_values(colour, l=0.93)
        corner = left, row - NODE_HALF_HEIGHT
        axis.add_patch(Rectangle(corner, node_width, 2 * NODE_HALF_HEIGHT, ec=colour, fc=fill))
        label = _format_label(node, is_network)
        axis.text(left + node_width / 2, row, label, ha="center", va="center", size=9)
    edges = [
        (nodes.index(source), row) for row, node in enumerate(nodes) for source in node.sources
    ]
    lanes = _assign_lanes([(start, end) for start, end in edges if end - start > 1])
    right = max(lefts) + node_width
    for start, end in edges:
        if end - start == 1:
            x = (lefts[start] + lefts[end] + node_width) / 2
            _draw_arrow(axis, [(x, start + NODE_HALF_HEIGHT), (x, end - NODE_HALF_HEIGHT)])
        else:
            x = right + LANE_WIDTH * (1 + lanes[start])
            tail = lefts[start] + node_width, start + NODE_HALF_HEIGHT / 2
            head = lefts[end] + node_width, end - 0.04 * lanes[start]
            _draw_arrow(axis, [tail, (x, tail[1]), (x, head[1]), head])
    centre = (right + LANE_WIDTH * max(lanes.values(), default=0)) / 2
    axis.set_xlim(centre - axis_width / 2, centre + axis_width / 2)


def _format_label(node: Node, show_name: bool) -> str:
    shape = " x ".join(map(str, node.shape)) if node.shape else "boxes and classes"
    prefix = f"{node.name}: " if show_name and node.name else ""
    return f"{prefix}{node.kind}, {shape}"


def _assign_lanes(skip_edges: Sequence[tuple[int, int]]) -> dict[int, int]:
    """Map the start row of each (start, end) edge to a lane from 1, with short edges innermost."""
    end_rows = dict(sorted(skip_edges))
    lanes: dict[int, int] = {}
    for start in sorted(end_rows, key=lambda row: end_rows[row] - row):
        occupied = {
            lane for row, lane in lanes.items() if row <= end_rows[start] and start <= end_rows[row]
        }
        lanes[start] = next(lane for lane in count(1) if lane not in occupied)
    return lanes


def _draw_arrow(axis: Axes, points: Sequence[tuple[float, float]]) -> None:
    arrow = FancyArrowPatch(
        path=Path(points), arrowstyle="-|>", mutation_scale=7, color="0.3", linewidth=0.9
    )
    axis.add_patch(arrow)
