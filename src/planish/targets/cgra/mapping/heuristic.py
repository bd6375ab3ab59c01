"""Modulo scheduling by a greedy list: each node goes as near to its placed neighbours as its window allows."""

import random
from collections import defaultdict

import numpy as np

from planish.base.dtypes import Array
from planish.targets.cgra.hardware.architecture import UNREACHABLE, Architecture, Place
from planish.targets.cgra.mapping.problem import Placement, Problem


def place_greedily(problem: Problem, architecture: Architecture, ii: int, gaps: Array, seed: int) -> Placement | None:
    count = len(problem.units)
    noise = random.Random(seed)
    able = [architecture.able(units) for units in problem.units]
    scarcity: dict[Place, float] = defaultdict(float)
    for places in able:
        for place in places:
            scarcity[place] += 1 / (len(places) * ii)
    neighbours: list[list[tuple[int, int, bool]]] = [[] for _ in range(count)]
    for source, target, distance in problem.edges:
        if source != target:
            neighbours[target].append((source, distance * ii, True))
            neighbours[source].append((target, distance * ii, False))
    earliest = np.full(count, -np.inf)
    latest = np.full(count, np.inf)
    slack = -gaps.diagonal()
    ties = [noise.random() for _ in range(count)]
    placed: dict[int, tuple[Place, int]] = {}
    busy: set[tuple[Place, int]] = set()
    touching = [0] * count

    def urgency(n: int) -> tuple[float, ...]:
        return not touching[n], min(latest[n] - earliest[n], 2 * ii), slack[n], -touching[n], len(able[n]), ties[n]

    while len(placed) < count:
        n = min((n for n in range(count) if n not in placed), key=urgency)
        known = [(*placed[other], shift, is_source) for other, shift, is_source in neighbours[n] if other in placed]
        pull = sum(1 if is_source else -1 for *_, is_source in known)
        best: tuple[float, Place, int] | None = None
        for place in able[n]:
            low = earliest[n]
            high = latest[n]
            hops = 0.0
            for there, time, shift, is_source in known:
                delay = architecture.delay(there, place) if is_source else architecture.delay(place, there)
                low, high = (
                    (max(low, time + delay - shift), high) if is_source else (low, min(high, time + shift - delay))
                )
                hops += delay - (there == place) / 2
            if hops >= UNREACHABLE:
                continue
            is_late = high < np.inf and (pull < 0 or low == -np.inf)
            start = int(high if is_late else 0 if low == -np.inf else low)
            times = range(start, start - ii, -1) if is_late else range(start, start + ii)
            found = next((t for t in times if low <= t <= high and (place, t % ii) not in busy), None)
            if found is not None:
                crowd = sum((place, slot) in busy for slot in range(ii)) / ii
                cost = (-found if is_late else found) + hops + scarcity[place] + crowd + noise.random() * (seed > 0)
                best = min(best or (cost, place, found), (cost, place, found))
        if best is None:
            return None
        placed[n] = best[1:]
        busy.add((best[1], best[2] % ii))
        earliest = np.maximum(earliest, best[2] + gaps[n])
        latest = np.minimum(latest, best[2] - gaps[:, n])
        for other, *_ in neighbours[n]:
            touching[other] += 1
    return [placed[n] for n in range(count)]
