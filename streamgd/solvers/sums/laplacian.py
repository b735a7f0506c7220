"""An approximate Cholesky factor of a graph's Laplacian, with which `effects.py` solves weakly connected panels.

The curvature among two factors is such a Laplacian, but for signs: levels are the nodes, and cells the edges.
Eliminating a node joins all its neighbours to each other. Here a random tree with the same expectation stands in for
that clique, so the graph never gains edges. See Gao, Kyng and Spielman, "Robust and practical solution of Laplacian
equations by approximate elimination" (2023).
"""

from typing import NamedTuple, Self

import numpy as np

from streamgd.batches.buffers import grow_rows
from streamgd.core.arrays import Array
from streamgd.jit import helper, kernel

_GOLDEN = 0.6180339887498949  # Its multiples spread evenly modulo 1, and serve as random numbers.


class Graph(NamedTuple):
    """A weighted graph whose nodes are eliminated in order. Each edge is in the linked list of its earlier node."""

    heads: Array
    """For each node, the first edge of its list, or -1."""
    ridge: Array
    """For each node, what its diagonal has beside the weights of its edges."""
    following: Array
    """For each edge, the next one in its list, or -1."""
    ends: Array
    """For each edge, its later node."""
    weights: Array


class _Scratch(NamedTuple):
    """The neighbours of the node that is being eliminated."""

    by_node: Array
    """The summed weight of its edges to each node. It is 0 between eliminations."""
    nodes: Array
    edges: Array
    """One edge to each neighbour, whose room a new edge can take."""
    tails: Array
    """The weight of each neighbour and all after it."""


class LaplacianFactor(NamedTuple):
    """The factors of L D L', where L has a unit diagonal and is stored by columns."""

    pivots: Array
    """The diagonal of D."""
    starts: Array
    """The first entry of each column, and then the number of entries."""
    rows: Array
    shares: Array
    """The entries of -L."""

    @classmethod
    def of(cls, graph: Graph, first: int) -> Self:
        """Return the factor of what is left once the nodes before `first` are eliminated. It uses up the graph."""
        nodes = len(graph.heads)
        scratch = _Scratch(np.zeros(nodes), np.zeros(nodes, np.int64), np.zeros(nodes, np.int64), np.zeros(nodes + 1))
        factor = cls(np.zeros(nodes - first), np.zeros(nodes - first + 1, np.int64), np.zeros(0, np.int32), np.zeros(0))
        done = 0
        while done < nodes:
            room = 2 * len(factor.rows) + nodes
            factor = factor._replace(rows=grow_rows(factor.rows, room), shares=grow_rows(factor.shares, room))
            done = int(_eliminate(graph, done, first, factor, scratch))
        return factor

    def solve(self, vectors: Array, least_pivots: Array) -> Array:
        """Return (L D L')^-1 vectors. A pivot up to its least counts as 0, as the last in each component is."""
        solution = np.array(vectors, order="C")
        inverses = np.divide(1, self.pivots, where=self.pivots > least_pivots, out=np.zeros(len(self.pivots)))
        _substitute(self, inverses, solution)
        return solution


@kernel
def _eliminate(graph: Graph, start: int, first: int, factor: LaplacianFactor, scratch: _Scratch) -> int:
    """Eliminate the nodes from `start` on while the factor has room, and return the first node that is left."""
    by_node, nodes, edges, tails = scratch
    for node in range(start, len(graph.heads)):
        column = node - first
        if column >= 0 and factor.starts[column] + len(factor.pivots) > len(factor.rows):
            return node
        degree = _find_neighbours(graph, node, scratch)
        pivot = tails[0] + graph.ridge[node]
        if column >= 0:
            factor.pivots[column] = pivot
            factor.starts[column + 1] = factor.starts[column] + degree
        for n in range(degree):
            share = by_node[nodes[n]] / pivot
            by_node[nodes[n]] = 0.0
            graph.ridge[nodes[n]] += share * graph.ridge[node]
            if column >= 0:
                factor.rows[factor.starts[column] + n] = nodes[n] - first
                factor.shares[factor.starts[column] + n] = share
            if share * tails[n + 1] > 0:  # its edges to all later neighbours become one, to one of them
                other = nodes[_draw(tails, n + 1, degree, (node + edges[n]) * _GOLDEN % 1.0)]
                earlier, edge = min(nodes[n], other), edges[n]
                graph.ends[edge] = max(nodes[n], other)
                graph.weights[edge] = share * tails[n + 1]
                graph.following[edge] = graph.heads[earlier]
                graph.heads[earlier] = edge
    return len(graph.heads)


@helper
def _find_neighbours(graph: Graph, node: int, scratch: _Scratch) -> int:
    """Fill the scratch with a node's neighbours, and return their number. The heaviest is last, so all can draw it."""
    by_node, nodes, edges, tails = scratch
    degree, edge = 0, graph.heads[node]
    while edge >= 0:
        if by_node[graph.ends[edge]] == 0:
            nodes[degree], edges[degree] = graph.ends[edge], edge
            degree += 1
        by_node[graph.ends[edge]] += graph.weights[edge]
        edge = graph.following[edge]
    for n in range(degree - 1):
        if by_node[nodes[n]] > by_node[nodes[degree - 1]]:
            nodes[n], nodes[degree - 1] = nodes[degree - 1], nodes[n]
    tails[degree] = 0.0
    for n in range(degree - 1, -1, -1):
        tails[n] = tails[n + 1] + by_node[nodes[n]]
    return degree


@helper
def _draw(tails: Array, low: int, high: int, uniform: float) -> int:
    """Return a neighbour from `low` to before `high`, with a chance in proportion to its weight, by bisection."""
    wanted = uniform * tails[low]
    while high - low > 1:
        middle = (low + high) // 2
        if tails[middle] > wanted:
            low = middle
        else:
            high = middle
    return low


@kernel
def _substitute(factor: LaplacianFactor, inverses: Array, x: Array) -> None:
    """Overwrite x with L'^-1 diag(inverses) L^-1 x."""
    _, starts, rows, shares = factor
    for node in range(len(x)):
        for entry in range(starts[node], starts[node + 1]):
            for k in range(x.shape[1]):
                x[rows[entry], k] += shares[entry] * x[node, k]
    for node in range(len(x) - 1, -1, -1):
        for k in range(x.shape[1]):
            x[node, k] *= inverses[node]
        for entry in range(starts[node], starts[node + 1]):
            for k in range(x.shape[1]):
                x[node, k] += shares[entry] * x[rows[entry], k]
