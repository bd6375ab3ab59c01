"""Random tree ensembles, whose thresholds and rows come from the few values at which tests go wrong."""

import numpy as np

from support.onnx_peer import Fed, one_node

EDGES = [-np.inf, -2.5, -1, -1e-45, -0.0, 0.0, 1e-45, 1, 2, 3, np.inf, np.nan]
MODES = [f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]


def edge_rows(count, dtype=np.float32):
    return np.random.default_rng(count).choice(np.float32(EDGES), (count, 3)).astype(dtype)


def random_forest(trees, depth, outputs, *, modes=MODES, is_boosted=False, dtype=np.float32, **attributes):
    """A TreeEnsembleRegressor of three features. If it `is_boosted`, each tree has one output."""
    rng = np.random.default_rng(trees + depth)
    nodes, votes = [], []

    def grow(tree, left):
        own = len(nodes)
        nodes.append([tree, own, 0, 0.0, "LEAF", 0, 0, 0])
        if left and (left == depth or rng.random() < 0.7):
            test = int(rng.integers(3)), float(rng.choice(EDGES)), str(rng.choice(modes))
            nodes[own][2:] = *test, grow(tree, left - 1), grow(tree, left - 1), int(rng.integers(2))
        else:
            chosen = [tree % outputs] if is_boosted else rng.permutation(outputs)[: outputs // 2 + 1].tolist()
            votes.extend((tree, own, output, rng.standard_normal()) for output in chosen)
        return own

    for tree in range(trees):
        grow(tree, depth)
    names = ["treeids", "nodeids", "featureids", "values", "modes", "truenodeids", "falsenodeids"]
    names += ["missing_value_tracks_true"]
    attributes |= {f"nodes_{name}": column for name, column in zip(names, zip(*nodes))}
    attributes |= {f"target_{name}": each for name, each in zip(("treeids", "nodeids", "ids", "weights"), zip(*votes))}
    return one_node("ai.onnx.ml.TreeEnsembleRegressor", Fed(("N", 3), dtype), n_targets=outputs, **attributes)
