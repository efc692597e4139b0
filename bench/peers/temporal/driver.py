"""Measures Temporal, whose development server run.sh has started."""

import asyncio
import os
import time
from collections.abc import Awaitable
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

import measure

# Long enough that queueing under load does not cause retries.
TIMEOUT = timedelta(seconds=60)


@activity.defn
async def step(text: str) -> str:
    return text


@workflow.defn
class ThreeSteps:
    @workflow.run
    async def run(self, text: str) -> str:
        for _ in range(3):
            text = await workflow.execute_local_activity(step, text, start_to_close_timeout=TIMEOUT)
        return text


async def connect() -> Client:
    deadline = time.monotonic() + 60
    while True:
        try:
            return await Client.connect("127.0.0.1:7233")
        except RuntimeError:
            if time.monotonic() > deadline:
                raise
            await asyncio.sleep(0.1)


async def main() -> None:
    client = await connect()

    def run(n: int, text: str) -> Awaitable[str]:
        return client.execute_workflow(
            ThreeSteps.run,
            text,
            id=str(n),
            task_queue="bench",
            task_timeout=TIMEOUT,
            request_eager_start=True,
        )

    slots = measure.IN_FLIGHT + 100
    async with Worker(
        client,
        task_queue="bench",
        workflows=[ThreeSteps],
        activities=[step],
        workflow_runner=UnsandboxedWorkflowRunner(),
        no_remote_activities=True,
        max_cached_workflows=max(1000, slots),
        max_concurrent_workflow_tasks=slots,
        max_concurrent_local_activities=slots,
    ):
        print(await measure.report("temporal", os.environ["TEMPORAL_CLI_VERSION"], run))


asyncio.run(main())
