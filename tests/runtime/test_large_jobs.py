"""A binder's turns for the Bindings of large jobs."""

import asyncio

from moorage.binder._large_jobs import LargeJobs


async def test_only_a_jobs_own_writes_wait_for_it():
    jobs, begun, answered = LargeJobs(2, on_wait=lambda: None), [], asyncio.Event()

    async def write(job):
        async with jobs.turn(job):
            begun.append(job)
            await answered.wait()

    writes = asyncio.gather(*map(write, ["a"] * 5 + ["b"]))
    await asyncio.sleep(0)
    assert (begun, jobs.waiting) == (["a", "a", "b"], 3)
    answered.set()
    await writes
    assert (len(begun), jobs.waiting) == (6, 0)
