"""Maps a folder of dataflow graphs, and checks each II against its lower bound.

    python benchmarks/cgra_mapping.py FOLDER

FOLDER/architectures holds YAML files. FOLDER/graphs holds JSON files with `units`, `edges`, `architecture` (a file
name) and `lower_bound`. Each graph is also mapped to an array of twice the side, which must do no worse.
"""

import json
import sys
import time
from dataclasses import replace
from pathlib import Path

from planish.cgra import Architecture, load_architecture, map_graph
from planish.targets.cgra.hardware.architecture import neighbours

SECONDS = 10


def doubled(array: Architecture) -> Architecture:
    """The last row and column of tiles are repeated."""
    columns = 2 * array.columns
    rows = 2 * array.rows
    places = [(x, y) for x in range(columns) for y in range(rows)]
    tiles = {(x, y): array.tiles[min(x, array.columns - 1), min(y, array.rows - 1)] for x, y in places}
    links = dict.fromkeys(neighbours(columns, rows, "mesh"), 1) | array.links
    return replace(array, columns=columns, rows=rows, tiles=tiles, links=links)


def main(folder: Path) -> int:
    arrays = {path.name: load_architecture(path) for path in sorted((folder / "architectures").glob("*.yaml"))}
    graphs = sorted((folder / "graphs").glob("*.json"))
    missed = 0
    print(f"{len(arrays)} architecture files load\n{'graph':16} nodes bound  II strategy   CPU s  II doubled")
    for path in graphs:
        graph = json.loads(path.read_text())
        array = arrays[graph["architecture"]]
        start = time.process_time()
        mapping = map_graph(graph["units"], graph["edges"], array)
        seconds = time.process_time() - start
        larger = map_graph(graph["units"], graph["edges"], doubled(array))
        missed += mapping.ii > graph["lower_bound"] or seconds > SECONDS or larger.ii > mapping.ii
        sizes = f"{len(graph['units']):5} {graph['lower_bound']:5} {mapping.ii:3}"
        print(f"{path.stem:16} {sizes} {mapping.strategy:10} {seconds:5.2f} {larger.ii:11}")
    print(f"{len(graphs) - missed} of {len(graphs)} graphs reach their bound within {SECONDS} s, and no worse doubled")
    return 1 if missed or not graphs else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
