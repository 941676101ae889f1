from fishlib.models.blocks import C2f, Conv
from study.reporting.model_graph import create_traced_input, plot_graphs, trace_graph


def trace_c2f():
    block = C2f(8, 8, shortcut=True)
    return trace_graph(block, lambda layer: isinstance(layer, Conv), create_traced_input(8, 4))


def test_trace_graph_finds_each_layer_and_skip_connection():
    nodes = trace_c2f()
    assert [(node.kind, node.shape[0], list(map(nodes.index, node.sources))) for node in nodes] == [
        ("input", 8, []),
        ("Conv", 8, [0]),
        ("split", 4, [1]),
        ("Conv", 4, [2]),
        ("Conv", 4, [3]),
        ("add", 4, [2, 4]),
        ("concatenate", 12, [2, 5]),
        ("Conv", 8, [6]),
    ]


def test_plot_graphs_leaves_unused_grid_cells_empty():
    figure = plot_graphs({"C2f": trace_c2f()}, column_count=2)
    assert [len(axis.texts) for axis in figure.axes] == [8, 0]
    assert figure.axes[0].texts[0].get_text() == "input, 8 x 4 x 4"
