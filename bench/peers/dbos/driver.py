"""Measures DBOS on SQLite."""

import asyncio
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import sqlalchemy
from dbos import DBOS

import measure


@sqlalchemy.event.listens_for(sqlalchemy.Engine, "connect")
def sync_each_commit(connection: sqlite3.Connection, _record: object) -> None:
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("PRAGMA synchronous=FULL")


@DBOS.step()
def step(text: str) -> str:
    return text


@DBOS.workflow()
def three_steps(text: str) -> str:
    return step(step(step(text)))


async def main() -> str:
    with ThreadPoolExecutor(measure.IN_FLIGHT) as threads:

        def run(_id: int, text: str) -> asyncio.Future[str]:
            return asyncio.wrap_future(threads.submit(three_steps, text))

        return await measure.report("dbos", version("dbos"), run)


DBOS(
    config={
        "name": "bench",
        "system_database_url": "sqlite:///dbos.sqlite",
        "sys_db_pool_size": 1,
        "db_engine_kwargs": {"pool_pre_ping": False, "pool_timeout": 600},
        "enable_otlp": False,
        "log_level": "ERROR",
    }
)
DBOS.launch()
try:
    print(asyncio.run(main()))
finally:
    DBOS.destroy()
