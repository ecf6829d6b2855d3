"""Solve Cellweave's candidate graph in motile, where costs and constraints of your own can be added."""

import motile
from motile.constraints import MaxChildren, MaxParents
from motile.costs import EdgeSelectedCost

from cellweave.adapters.motile import candidate_graph
from cellweave.evaluation.culture import simulate_timelapse

cells = simulate_timelapse(100, 6, flow=1.0, seed=1).cells

graph = candidate_graph(cells, ["y", "x"], size="area")
solver = motile.Solver(motile.TrackGraph(graph))
solver.add_cost(EdgeSelectedCost(attribute="cost"))
solver.add_constraint(MaxParents(1))
solver.add_constraint(MaxChildren(2))
solver.solve()
chosen = solver.get_selected_subgraph()

print(f"motile chose {len(chosen.edges)} of {graph.number_of_edges()} candidate links.")
