"""Replay a study against the store, to learn which of its runs are finished and which come next."""

from contextlib import suppress
from dataclasses import dataclass, field

from tsallis_attention.pipeline.harness.layout import Arm
from tsallis_attention.pipeline.runs.catalog import Catalog, Unfinished
from tsallis_attention.pipeline.runs.job import Job
from tsallis_attention.pipeline.search import AllDiverged, Search


@dataclass
class KnownJobs:
    """A TPE proposal is unknown until the trials before it finish, and seeds until all do."""

    trials: list[Job] = field(default_factory=list)
    seeds: list[Job] = field(default_factory=list)


def survey(catalog: Catalog) -> dict[Arm, KnownJobs]:
    params = catalog.params
    known = {arm: KnownJobs() for arm in params.arms}
    for arm in params.tuned_arms:
        search = Search(catalog, arm)
        known[arm].trials = search.jobs
        with suppress(Unfinished, AllDiverged):
            for heir, seeds in search.seeds().items():
                known[heir].seeds = seeds
    return known


def all_jobs(catalog: Catalog) -> list[Job]:
    return [job for jobs in survey(catalog).values() for job in (*jobs.trials, *jobs.seeds)]
