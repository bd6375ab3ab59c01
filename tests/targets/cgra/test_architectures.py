import numpy as np
import pytest
from support.mlir import EXAMPLES, check, compiled, function, tasks_of

import planish
from planish.cgra import load_architecture

_FOUR_TASKS = (EXAMPLES / "four_tasks.mlir").read_text()


def link(source, target, **fields):
    return dict(zip(("src_tile_x", "src_tile_y", "dst_tile_x", "dst_tile_y"), source + target)) | fields


def test_overrides(example):
    array = load_architecture(example("mixed.yaml"))
    assert (array.columns, array.rows, array.max_ii, len(array.tiles)) == (5, 4, 32, 19)
    assert array.tiles[0, 0].units == {"add", "cmp", "counter"}
    assert (array.links[(2, 2), (3, 2)], array.links[(3, 2), (2, 2)]) == (2, 1)
    assert ((4, 0), (4, 1)) not in array.links and ((4, 1), (4, 0)) in array.links
    assert not any((4, 3) in ends for ends in array.links)


@pytest.mark.parametrize(("topology", "links"), [("mesh", 48), ("king_mesh", 84), ("ring", 24)])
def test_topologies(array_file, topology, links):
    path = array_file(array={"base_topology": topology})
    assert len(load_architecture(path).links) == links
    check(_FOUR_TASKS, architecture=path)


def test_other_spellings_and_several_arrays(tmp_path):
    (tmp_path / "a.yaml").write_text("""
multi_cgra_defaults: {rows: 1, columns: 2, memory: {capacity: 64}}
cgra_defaults: {rows: 2, columns: 2, configMemSize: 8}
tile_defaults: {operations: [add, mem]}
tile_overrides:
cgra_overrides: [{cgra_x: 1, cgra_y: 0, rows: 3}]
link_overrides:
  - {src_cgra_x: 1, dst_cgra_x: 1, src_tile_x: -1, src_tile_y: -1, dst_tile_x: 0, dst_tile_y: 0, existence: false}
""")
    array = load_architecture(tmp_path / "a.yaml")
    assert (array.columns, array.rows, array.max_ii) == (2, 3, 8)
    assert (array.tiles[0, 0].units, array.tiles[1, 0].units) == ({"add"}, {"add", "mem"})


def test_the_largest_file_gives_its_first_largest_array_that_reaches_memory(tmp_path):
    (tmp_path / "a.yaml").write_text("""
multi_cgra_defaults: {rows: 16, columns: 16}
per_cgra_defaults: {rows: 64, columns: 64}
tile_defaults: {fu_types: [add]}
tile_overrides:
  - {cgra_x: 3, cgra_y: 2, tile_x: 0, tile_y: 0, fu_types: [mem]}
  - {cgra_x: 3, cgra_y: 2, tile_x: 63, tile_y: 63, existence: false}
  - {cgra_x: 5, cgra_y: 7, tile_x: 0, tile_y: 0, fu_types: [mem]}
  - {cgra_x: 6, cgra_y: 7, tile_x: 0, tile_y: 0, fu_types: [mem]}
""")
    array = load_architecture(tmp_path / "a.yaml")
    assert array.name.startswith("array (5, 7) of")
    assert (len(array.tiles), len(array.links)) == (64 * 64, 4 * 64 * 63)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"array": {"base_topology": "torus"}}, r"yaml:2:18: unknown topology 'torus'"),
        ({"tile": {"fu_types": ["add", "mull"]}}, "unknown unit 'mull'; did you mean 'mul'"),
        ({"tile": {"registers": 8}}, "no key 'registers'; did you mean 'num_registers'"),
        ({"rows": "four"}, "rows must be a whole number from 1 to 64, not 'four'"),
        ({"link_defaults": {"latency": 0}}, "latency must be"),
        ({"tile_overrides": [{"tile_x": 4, "tile_y": 0}]}, "tile_x must be a whole number from 0 to 3, not '4'"),
        ({"tile_overrides": [{"tile_x": 0, "tile_y": 0, "existence": "maybe"}]}, "not 'maybe'"),
        ({"tile_overrides": {"tile_x": 0}}, "must be a list"),
        ({"tile_overides": []}, "did you mean 'tile_overrides'"),
    ],
)
def test_an_unknown_value_is_named(array_file, fields, message):
    with pytest.raises(planish.PlanishError, match=message):
        load_architecture(array_file(**fields))


@pytest.mark.parametrize("text", ["", "a: [", "- 1", "cgra_defaults: {rows: 2, rows: 3, columns: 2}"])
def test_a_malformed_file_is_named(tmp_path, text):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(planish.PlanishError, match=r"bad\.yaml"):
        load_architecture(tmp_path / "bad.yaml")


def test_slow_links_cost_cycles(array_file):
    fast, slow = (check(_FOUR_TASKS, architecture=array_file(link_defaults={"latency": n})) for n in (1, 2))
    assert tasks_of(slow)[0]["cycles"] > tasks_of(fast)[0]["cycles"]


@pytest.mark.parametrize(
    "fields",
    [
        {"columns": 2, "rows": 2, "tile": {"num_registers": 8}},
        {"tile": {"fu_types": ["add", "mul", "logic", "cmp", "sel", "phi", "grant", "return", "mem"]}},
        {
            "columns": 3,
            "rows": 3,
            "link_overrides": [link((0, 0), (2, 2), latency=2), link((1, 1), (1, 0), existence=False)],
        },
    ],
    ids=["one register file", "no counter or indexed access", "a long link"],
)
def test_programs_run_on_lean_arrays(array_file, fields):
    check(_FOUR_TASKS, architecture=array_file(**fields))
    check((EXAMPLES / "fir.mlir").read_text(), architecture=array_file(**fields))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"tile": {"fu_types": ["mem", "add", "phi"]}}, "has the unit mul"),
        (
            {"array": {"ctrl_mem_items": 1}},
            "a recurrence takes 2 cycles, so II must be at least 2, but ctrl_mem_items is 1",
        ),
        ({"columns": 1, "rows": 1, "array": {"ctrl_mem_items": 4}}, "ops share 1 tiles"),
        ({"columns": 1, "rows": 1, "tile": {"num_registers": 1}}, "too few register"),
    ],
)
def test_the_short_resource_is_named(array_file, fields, message):
    with pytest.raises(planish.PlanishError, match=f"affine.for@4 does not fit: .*{message}"):
        compiled((EXAMPLES / "fir.mlir").read_text(), "cgra", architecture=array_file(**fields))


def test_transcendental_functions_use_the_math_unit(example):
    text, x = function("X 4xf32", "linalg.exp ins(%X : $X) outs(%X : $X)"), np.float32([-1, 0, 1, 2])
    np.testing.assert_allclose(compiled(text, "cgra")(x), np.exp(x), rtol=1e-6)
    with pytest.raises(planish.PlanishError, match="has the unit math"):
        compiled(text, "cgra", architecture=example("mixed.yaml"))


_DOUBLING = "extensions:\n - &a0 [a]\n" + "".join(f" - &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
_MERGES = "extensions:\n - &a0 {}\n" + "".join(f" - &a{n + 1} {{<<: *a{n}}}\n" for n in range(1500))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("extensions: " + "[" * 1000, "nested too deeply"),
        (_MERGES + "tile_defaults: *a1500", "nested too deeply"),
        ("tile_defaults: {<<: 3}", "expected a mapping"),
        (_DOUBLING + "tile_defaults: {*a40 : 1}", "no key 'a list or mapping'"),
        (_DOUBLING + "tile_overrides: [{tile_x: 0, tile_y: 0, existence: *a40}]", "true or false"),
        ("link_defaults: {latency: " + "9" * 5000 + "}", "a whole number"),
        ('extensions: "\\UFFFFFFFF"', "not valid YAML"),
    ],
    ids=["lists", "merges", "merged number", "key", "value", "digits", "escape"],
)
def test_what_is_too_deep_or_too_large_is_refused(tmp_path, text, said):
    (tmp_path / "array.yaml").write_text("per_cgra_defaults: {rows: 2, columns: 2}\n" + text)
    with pytest.raises(planish.PlanishError, match=said):
        load_architecture(tmp_path / "array.yaml")
