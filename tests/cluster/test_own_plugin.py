"""The plugin of docs/python.md in a real planner, started from that page's script."""

import sys

from moorage.api import TOP_SCORE, PodPlaced
from tests.support.manifests import pod
from tests.support.python_page import save_examples


async def test_a_users_script_schedules_with_its_plugin_at_the_configured_weight(cluster):
    save_examples(cluster.folder)
    await cluster.add_node("cheap", labels={"spot": "true"})
    config, script = cluster.folder / "moorage.yaml", cluster.folder / "my_moorage.py"
    cluster.start("run", f"--config={config}", program=(sys.executable, str(script)))
    assert (await cluster.submit(pod("batch", 1, labels={"interruptible": "true"}))).node == "cheap"
    assert (await cluster.logged(PodPlaced))[0].scores[0].by_plugin["spot"] == 20 * TOP_SCORE
    assert "spot node" in (await cluster.submit(pod("db", 1))).message

    await cluster.patch("Node", "cheap", {"metadata": {"labels": {"spot": None}}})
    assert (await cluster.bound("db")).node == "cheap"
