"""Prints each placement in Moorage's log, then waits for more. It needs only nats-py: python subscriber.py NATS_URL"""

import asyncio
import json
import sys

import nats


async def main(url):
    client = await nats.connect(url)
    subject = "moorage.v1.decision.pod-placed.*.*.*"  # the last three are node, namespace and name
    subscription = await client.jetstream().subscribe(subject, stream="MOORAGE", ordered_consumer=True)
    async for message in subscription.messages:
        event = json.loads(message.data)["event"]
        pod, placement = event["pod"], event["placement"]
        cpus = placement.get("allocation", {}).get("cpus", "shared")  # a field at its default is left out
        print(f"{pod['namespace']}/{pod['name']} -> {placement['node']}, CPUs {cpus}", flush=True)


asyncio.run(main(sys.argv[1]))
