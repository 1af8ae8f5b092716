"""The configuration file under a running Moorage: reloads, and taking over another scheduler's name."""

from datetime import UTC, datetime

from moorage.events.control import PlannerStarted
from tests.support.cluster import said
from tests.support.manifests import lsr, pod
from tests.support.waiting import eventually

IN_A_QUOTA = {"quota.scheduling.koordinator.sh/name": "team"}


async def test_a_good_reload_enters_the_log_and_a_bad_one_changes_nothing(cluster):
    await cluster.add_node()
    (file := cluster.folder / "my config.yaml").write_text("")
    process = cluster.start("run", f"--config={file}")
    assert (await cluster.submit(lsr("plain", 2))).cpus == "0-1"
    assert "The queue team does not exist" in (await cluster.submit(lsr("waiting", 2, labels=IN_A_QUOTA))).message

    file.write_text("waivers: [elastic-quotas]\n")
    assert (await cluster.bound("waiting")).cpus == "2-3"

    file.write_text("wavers: []\n")
    await said(process, "wavers is not a known key (did you mean waivers?)")
    assert (await cluster.submit(lsr("later", 2, labels=IN_A_QUOTA))).cpus == "4-5"

    file.write_text("waivers: [elastic-quotas]  # as before\n")
    await said(process, "no setting in force has changed")
    starts = await cluster.logged(PlannerStarted)
    assert [(each.config.waivers, each.fence) for each in starts] == [((), ()), (("elastic-quotas",), ())]
    assert process.log.read_text().count("the last good configuration stays") == 1


async def test_a_name_is_refused_at_start_and_on_reload_until_its_lease_expires(cluster):
    await cluster.add_node()
    renewed = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    held = {"holderIdentity": "vc-scheduler-0", "leaseDurationSeconds": 3600, "renewTime": renewed}
    await cluster.create({"kind": "Lease", "metadata": {"name": "volcano"}, "spec": held})
    taking_over = "schedulerNames: [moorage, volcano]\nschedulerLeases: {volcano: [default/volcano]}\n"
    refusal = "the scheduler name volcano is in use: 'vc-scheduler-0' holds the Lease default/volcano"
    (file := cluster.folder / "config.yaml").write_text(taking_over)
    places = f"--kubeconfig={cluster.plane.kubeconfig}", f"--nats={cluster.nats.url}", "--lease-namespace=default"
    status, output = await cluster.command("planner", f"--config={file}", *places)
    assert (status, output) == (1, f"moorage: {refusal}. Stop that scheduler, or leave the name out\n")
    status, output = await cluster.command("run", f"--config={file}", *places)
    assert (status, refusal in output, "Traceback" in output, "leading" in output) == (1, True, False, False)

    file.write_text("")
    process = cluster.start("run", f"--config={file}")
    await cluster.create(pod("theirs", schedulerName="volcano"))
    await said(process, "deciding")
    file.write_text(taking_over)
    await said(process, refusal)
    assert ((await cluster.submit(pod("ours"))).node, (await cluster.pod("theirs")).node) == ("n", None)

    await cluster.patch("Lease", "volcano", {"spec": {"leaseDurationSeconds": 1}})
    assert (await cluster.bound("theirs")).node == "n"

    async def dropped():
        return [each.dropped_names for each in await cluster.logged(PlannerStarted)][2:]

    file.write_text("")
    assert await eventually(dropped) == [("volcano",)]
