import random

import pytest

import planish
from planish.cgra import load_architecture, map_graph


def random_graph(seed, nodes):
    rng = random.Random(seed)
    units = [rng.choice(["add", "add", "mul", "mem", "cmp"]) for _ in range(nodes)]
    edges = [(rng.randrange(max(0, n - 6), n), n, 0) for n in range(1, nodes) for _ in range(rng.choice([1, 1, 2]))]
    return units, edges + [(n + rng.randrange(4), n, rng.choice([1, 1, 2])) for n in rng.sample(range(nodes - 4), 3)]


def assert_valid(mapping, units, edges, array):
    """For a mesh with unit latency."""
    assert len({(x, y, cycle % mapping.ii) for x, y, cycle in mapping.placement}) == len(units)
    assert all(unit in array.tiles[x, y].units for unit, (x, y, _) in zip(units, mapping.placement))
    for source, target, distance in edges:
        (x, y, start), (i, j, end) = mapping.placement[source], mapping.placement[target]
        assert end + distance * mapping.ii - start >= max(abs(x - i) + abs(y - j), 1)


@pytest.mark.parametrize(("seed", "nodes"), [(0, 12), (1, 25), (2, 40), (3, 56)])
def test_random_graphs_reach_the_bound_and_a_larger_array_is_no_worse(array_file, seed, nodes):
    units, edges = random_graph(seed, nodes)
    small, large = (load_architecture(array_file(side, side)) for side in (4, 8))
    greedy, exact = (map_graph(units, edges, small, **budget) for budget in ({"conflicts": 0}, {}))
    roomy = map_graph(units, edges, large)
    for mapping, array in ((greedy, small), (exact, small), (roomy, large)):
        assert_valid(mapping, units, edges, array)
    assert greedy.strategy == "heuristic"
    assert greedy.ii >= exact.ii == max(exact.rec_mii, exact.res_mii) >= roomy.ii
    assert exact.optimal and exact == map_graph(units, edges, small)


def test_the_solver_lowers_the_heuristics_ii():
    units, edges = random_graph(3, 56)
    exact = map_graph(units, edges)
    assert exact.strategy == "exact" and exact.ii < map_graph(units, edges, conflicts=0).ii


def test_bounds():
    mapping = map_graph(["mem"] * 25 + ["add"] * 5, [(25, 26, 0), (26, 27, 0), (27, 28, 0), (28, 29, 0), (29, 25, 2)])
    assert (mapping.rec_mii, mapping.res_mii, mapping.ii) == (3, 3, 3)


def test_an_ii_above_both_bounds_can_be_proved_optimal(array_file):
    ends = [{"tile_x": x, "tile_y": 0, "fu_types": [unit]} for x, unit in ((0, "mem"), (3, "mul"))]
    path = array_file(4, 1, tile={"fu_types": ["add"]}, tile_overrides=ends)
    mapping = map_graph(["mem", "mul"], [(0, 1, 0), (1, 0, 1)], path)
    assert (mapping.rec_mii, mapping.ii, mapping.optimal) == (2, 6, True)
    assert not map_graph(["mem", "mul"], [(0, 1, 0), (1, 0, 1)], path, conflicts=0).optimal


def test_an_empty_graph():
    assert map_graph([], []).placement == []


@pytest.mark.parametrize(
    ("units", "edges", "message"),
    [
        (["ad"], [], "unknown unit 'ad'"),
        (["add"], [(0, 1, 0)], "nodes from 0 to 0"),
        (["add"], [(0, 0)], "three whole numbers"),
        (["add", "add"], [(0, 1, 0), (1, 0, 0)], "cycle within one iteration"),
    ],
)
def test_bad_graphs(units, edges, message):
    with pytest.raises(planish.PlanishError, match=message):
        map_graph(units, edges)
