"""The measuring loop shared by the Python drivers."""

import asyncio
import json
import math
import sys
import time
from collections.abc import Awaitable, Callable

COUNT, IN_FLIGHT = int(sys.argv[1]), int(sys.argv[2])

Workflow = Callable[[int, str], Awaitable[str]]


async def _batch(workflow: Workflow, first: int, count: int) -> list[float]:
    ids = iter(range(first, first + count))
    latencies: list[float] = []

    async def lane() -> None:
        for n in ids:
            text = f"{n:x>100}"
            submitted = time.perf_counter()
            result = await workflow(n, text)
            latencies.append(time.perf_counter() - submitted)
            if result != text:
                raise RuntimeError(f"wrong result for workflow {n}: {result!r}")

    await asyncio.gather(*(lane() for _ in range(IN_FLIGHT)))
    return sorted(latencies)


async def report(peer: str, version: str, workflow: Workflow) -> str:
    """Measures `workflow`, which takes a unique id and an input and must return that input."""
    await _batch(workflow, COUNT, math.ceil(COUNT / 10))
    start = time.perf_counter()
    latencies = await _batch(workflow, 0, COUNT)
    seconds = time.perf_counter() - start

    def ms(percentile: int) -> float:
        return round(latencies[math.ceil(COUNT * percentile / 100) - 1] * 1e3, 3)

    line = {
        "peer": peer,
        "version": version,
        "count": COUNT,
        "in_flight": IN_FLIGHT,
        "per_second": round(COUNT / seconds, 1),
        "p50_ms": ms(50),
        "p99_ms": ms(99),
    }
    return json.dumps(line, separators=(",", ":"))
