"""The Flink job on a backlog: what it costs in CPU, and what it keeps of each prediction."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.bench import Bench, Result, cpu_seconds
from benchmarks.loans import Loans, model, reported, same_counts
from tests.support.agent import Agent, fairmon
from tests.support.broker import fresh_name
from tests.support.flink import Cluster

SIZE = 500_000


class Cost(NamedTuple):
    events_per_cpu_second: float
    """Of the TaskManagers, from when the job runs, so with the JVM's compiling."""
    state_bytes_per_prediction: float
    """The whole of a checkpoint, once every prediction has its outcome."""


def job_cost(bench: Bench) -> Cost:
    """The loans span one hour, since a model that needs Flink fills every minute."""
    loans, broker = Loans(bench.size(SIZE), days=1 / 24), bench.broker
    models = {"loans": model(*loans.publish(broker)) | {"flink": {"topic": fresh_name()}}}
    with (
        Agent(bench.directory(), broker.address, models, evaluate_every="2s") as agent,
        Cluster(bench.directory(), optimised=True) as cluster,
    ):
        job = fairmon("flink", "-c", agent.config, "--create-topic", check=True).stdout
        cluster.start(job)

        def cpu() -> float:
            return sum(cpu_seconds(each.process.pid) for each in cluster.task_managers)

        before = cpu()
        agent.start()
        while not all(stream["caught_up"] for stream in agent.report()["streams"]):
            if cluster.job("/exceptions")["exceptionHistory"]["entries"]:
                raise SystemExit(f"The job failed.\n{cluster.output()}")
            time.sleep(2)
        used = cpu() - before
        state = cluster.job("/checkpoints")["latest"]["completed"]["state_size"]
        same_counts("The Flink job", reported(agent.report(), "30d"), loans.confusion())
    return Cost(2 * loans.size / used, state / loans.size)


def on_flink(bench: Bench) -> Iterator[Result]:
    cost = job_cost(bench)
    yield Result("The Flink job", f"{cost.events_per_cpu_second:,.0f} events per CPU second")
    yield Result("Its state per prediction", f"{cost.state_bytes_per_prediction:.0f} bytes")
