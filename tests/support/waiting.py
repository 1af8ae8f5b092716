import asyncio
import inspect


async def eventually(probe, seconds=60):
    """Returns the first truthy result of `probe`, which may be async. The limit only ends a test that is failing."""
    deadline = asyncio.get_running_loop().time() + seconds
    while True:
        result = probe()
        if result := await result if inspect.isawaitable(result) else result:
            return result
        assert asyncio.get_running_loop().time() < deadline, f"never true: {inspect.getsource(probe).strip()}"
        await asyncio.sleep(0.05)
