"""Tree ensembles from scikit-learn and LightGBM, beside onnxruntime: microseconds a call, at several batch sizes.

Each call has other rows than the last, so that the processor cannot learn their branches. Exits 1 where Planish is
slower, or gives another label.
"""

import argparse
import os
import time

import lightgbm
import numpy as np
import onnxmltools
import skl2onnx
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import datasets, ensemble, tree

import planish

ROWS = 10_000
ROUNDS = 7


def models(x, y):
    for name, estimator, labels in (
        ("decision tree", tree.DecisionTreeClassifier(random_state=0), y),
        ("random forest", ensemble.RandomForestClassifier(random_state=0), y),
        ("gradient boosting", ensemble.GradientBoostingClassifier(max_features=3, random_state=0), y % 2),
    ):
        yield name, skl2onnx.to_onnx(estimator.fit(x, labels), x[:1], options={"zipmap": False})
    types = [("X", FloatTensorType([None, x.shape[1]]))]
    for name, labels, zipmap in (("LightGBM, 5 classes", y, False), ("LightGBM, ZipMap", y % 2, True)):
        estimator = lightgbm.LGBMClassifier(verbose=-1, n_jobs=1).fit(x, labels)
        yield name, onnxmltools.convert_lightgbm(estimator, initial_types=types, zipmap=zipmap)


def session(engine, model, threads):
    options = engine.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    return engine.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def microseconds(session, batches):
    time.sleep(0.06)  # lets the other engine's threads go to sleep
    start = time.perf_counter()
    for feeds in batches:
        session.run(None, feeds)
    return (time.perf_counter() - start) / len(batches) * 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    threads = parser.parse_args().threads
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    x, y = datasets.make_classification(ROWS, 30, n_informative=20, n_classes=5, random_state=0)
    x = x.astype(np.float32)
    has_failed = False
    print(f"{'model':22}{'batch':>7}{'planish':>12}{'onnxruntime':>13}{'ratio':>7}")
    for name, model in models(x[:3000], y[:3000]):
        sessions = [session(engine, model, threads) for engine in (planish, onnxruntime)]
        if not np.array_equal(*(each.run(None, {"X": x})[0] for each in sessions)):
            print(f"{name}: the labels differ")
            has_failed = True
        for size in (1, 100, ROWS):
            batches = [{"X": rows} for rows in x.reshape(-1, size, x.shape[1])[:1000]]
            ours, theirs = np.min([[microseconds(each, batches) for each in sessions] for _ in range(ROUNDS)], 0)
            print(f"{name:22}{size:7}{ours:12.1f}{theirs:13.1f}{theirs / ours:7.2f}", flush=True)
            has_failed |= ours > theirs
    return int(has_failed)


if __name__ == "__main__":
    raise SystemExit(main())
