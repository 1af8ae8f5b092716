"""A storm of gangs with network topology rules, among movable pods whose controllers replace them."""

from collections import Counter

from moorage.events.decisions import EvictionRequested
from tests.support.network import PROJECTS, in_parts, occupant, racked, ruled_gang, sub_group_policy
from tests.support.queues import GPU
from tests.support.storm import Storm

BLOCKS = {"a": {"r1": 2, "r2": 3}, "b": {"r3": 2, "r4": 2}}


class NetworkStorm(Storm):
    def __init__(self, seed, *, lossy):
        super().__init__(seed, lossy=lossy)
        self.world.add(*racked(BLOCKS))
        self.actions |= {self.replace: 6, self.submit: 5, self.end_job: 3}
        self.made, self.levels, self._replaced = {}, {}, set()
        """The manifest of each pod by name, and the level that each gang requires."""

    def calm(self):
        self.world.restart_watcher()
        for _ in range(4):
            self.world.wait(400)
            self.check()
            for each in self.world.pods:
                if "deletionTimestamp" in each.manifest["metadata"]:
                    self.world.remove(each.manifest["metadata"]["name"])
            self._replace_moved()
        return self.world.add()

    def submit(self):
        rng, self.submitted = self.rng, self.submitted + 1
        name, options = f"j{self.submitted}", {"priority": rng.choice([0, 0, 5])}
        options["terminationGracePeriodSeconds"] = rng.choice([0, 30])
        if (kind := rng.random()) < 0.6:
            made = [occupant("", rng.choice([1, 2, 3, 8]), name, movable=True, **options)]
        elif kind < 0.85:
            size, self.levels[name] = rng.randint(2, 4), "rack"
            made = ruled_gang(name, size, "rack", rng.choice(PROJECTS), least=rng.randint(1, size), gpus=4, **options)
        else:
            policy, self.levels[name] = {"subGroupPolicy": [sub_group_policy(2)]}, "block"
            made = in_parts(ruled_gang(name, 4, "block", least=rng.choice([2, 4]), gpus=4, group=policy, **options), 2)
        for each in made:
            self.world.put(each)
            self.made |= {each["metadata"]["name"]: each} if each["kind"] == "Pod" else {}

    def end_job(self):
        jobs = sorted({name.partition("-")[0] for name in self.made if ("Pod", name) in self.world.objects})
        job = self.rng.choice(jobs) if len(jobs) > 6 else ""
        for name in [name for name in self.made if name.partition("-")[0] == job]:
            if self.world.objects.get(("Pod", name)):
                self.world.remove(name)
            if "-" in name:
                del self.made[name]

    def replace(self):
        """Makes a lost member of a gang again, and a replacement for each moved pod."""
        lost = [name for name in self.made if "-" in name and ("Pod", name) not in self.world.objects]
        if lost:
            self.world.put(self.made[self.rng.choice(lost)])
        self._replace_moved()

    def _replace_moved(self):
        for name in sorted(
            {each.pod.name for each in self.world.events(EvictionRequested) if each.moved_to} - self._replaced
        ):
            self._replaced.add(name)
            self.made[f"{name}x"] = made = self.made[name] | {
                "metadata": self.made[name]["metadata"] | {"name": f"{name}x"}
            }
            self.world.put(made)

    def check(self):
        used, domains = Counter(), {}
        for each in (each for each in self.world.pods if each.node):
            meta = each.manifest["metadata"]
            used[each.node] += int(each.manifest["spec"]["containers"][0]["resources"]["requests"][GPU])
            if (gang := meta["name"].partition("-")[0]) in self.levels and "deletionTimestamp" not in meta:
                rack = each.node.partition("-")[0]
                block = next(block for block, racks in BLOCKS.items() if rack in racks)
                domains.setdefault(gang, set()).add(rack if self.levels[gang] == "rack" else block)
                domains.setdefault((gang, meta["labels"].get("part")), set()).add(rack)
        assert max(used.values(), default=0) <= 8
        assert {key: each for key, each in domains.items() if len(each) > 1} == {}
