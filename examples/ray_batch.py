"""Embeds batches of token ids with Ray Data. The model is compiled once, and each actor loads the file.

    pip install 'ray[data]'
    python examples/ray_batch.py

This starts a Ray instance of its own, on this machine alone. On a cluster, call ray.init(address="auto") instead,
put the file where every node can read it, and compile for a processor that they all have, as with cpu="x86-64-v3".
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np

import planish

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on any system, this keeps Ray on the loopback address

import ray


class Embedder:
    def __init__(self, path: str) -> None:
        # One thread for the one core that Ray gives an actor. Actors on a machine share the file's pages.
        self.program = planish.load(path, threads=1)

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        ids = batch["input_ids"]
        hidden = self.program(input_ids=ids, attention_mask=np.ones_like(ids), token_type_ids=np.zeros_like(ids))
        return {"row": batch["row"], "embedding": hidden.mean(axis=1)}


def start_local_ray(folder: Path, cores: int) -> None:
    # Even with usage statistics off, Ray asks the clouds' metadata addresses where it runs, unless it finds this
    # file in its home. So it gets a home of its own, and the user's is left alone.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ["HOME"] = str(folder)
    ray.init(address="local", num_cpus=cores, include_dashboard=False, object_store_memory=200 << 20)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx")
    parser.add_argument("--rows", type=int, default=64)
    parser.add_argument("--actors", type=int, default=2)
    arguments = parser.parse_args()
    ids = np.random.default_rng(0).integers(1000, 20000, (arguments.rows, 16))

    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "model.planish"))
        planish.compile(arguments.model).save(path)

        start_local_ray(Path(folder), cores=arguments.actors + 1)  # one for Ray's own tasks
        rows = ray.data.from_items([{"row": number, "input_ids": row} for number, row in enumerate(ids)])
        embedded = rows.map_batches(
            Embedder,
            fn_constructor_args=[path],
            batch_size=8,
            num_cpus=1,
            compute=ray.data.ActorPoolStrategy(size=arguments.actors),
        )
        found = {row["row"]: row["embedding"] for row in embedded.take_all()}
        ray.shutdown()

        plain = Embedder(path)
        for number, row in enumerate(ids):
            wanted = plain({"row": np.array([number]), "input_ids": row[None]})["embedding"][0]
            np.testing.assert_allclose(found[number], wanted, atol=1e-5)
    print(f"{len(found)} embeddings from {arguments.actors} actors match a plain loop")


if __name__ == "__main__":
    main()
