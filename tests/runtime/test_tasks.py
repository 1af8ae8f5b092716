import asyncio
from contextlib import suppress

import pytest

from moorage.runtime.tasks import cancel_all


async def test_a_cancelled_clean_up_still_leaves_no_task_running():
    swallowed = asyncio.Event()

    async def stubborn():
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        swallowed.set()
        await asyncio.Event().wait()

    task = asyncio.create_task(stubborn())
    clean_up = asyncio.create_task(cancel_all([task]))
    await swallowed.wait()
    clean_up.cancel()
    with pytest.raises(asyncio.CancelledError):
        await clean_up
    assert task.cancelled()
