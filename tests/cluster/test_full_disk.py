"""`moorage run` while the disk of its log fills up and empties."""

from tests.support.cluster import said
from tests.support.disks import disk_fixture  # noqa: F401
from tests.support.manifests import node, pod


async def test_a_full_disk_is_named_and_every_pod_is_bound_when_there_is_room(disk, cluster):
    moorage = cluster.start("run", "--data-dir", disk.path, own_nats=True)
    assert (await cluster.submit(node("n", allocatable={"cpu": "41"}), pod("first", 1))).node == "n"
    disk.fill()
    await cluster.create(*(pod(f"p{number}", 1) for number in range(40)))
    await said(moorage, f"the disk that holds the log in {disk.path} is full")
    await said(moorage, "though it is connected; if the disk")
    assert await cluster.pods(fieldSelector="spec.nodeName=")
    disk.free()
    await cluster.all_bound(41)
    assert (await cluster.submit(pod("one-too-many", 1))).refused
    assert moorage.log.read_text().count("restarting nats-server") == 1
