"""A seeded run in which facts, decisions and outcomes are delayed, repeated, reordered and lost."""

import hashlib
import random
import sys

from moorage.allocator.ledger import Fence
from moorage.events.decisions import FenceRequested, PodPlaced, PodRefused
from moorage.events.records import encode_event
from moorage.lab.hardware import TWO_ZONES, Hardware
from moorage.model.pools import Pools
from tests.support.answers import assert_no_cpu_shared
from tests.support.claim_writes import control_claims
from tests.support.claims import (
    assert_bound_pods_are_reserved,
    assert_no_device_shared,
    claim,
    device,
    device_class,
    gpus,
    in_gang,
    option,
    pod_group,
    pool,
    using,
    with_claim,
)
from tests.support.manifests import SNN, ls, lsr, pod
from tests.support.world import World


def random_pod(rng, name):
    policy, priority = rng.choice([None, SNN, SNN, "Restricted", "BestEffort"]), rng.choice([0, 0, 5])
    if rng.random() < 0.8:
        return lsr(name, rng.choice([1, 2, 4, 6, 10]), policy, exclusive="Preferred", priority=priority)
    return ls(name, "500m", policy) if rng.random() < 0.7 else pod(name, policy="Nonsense")


class Storm:
    def __init__(self, seed, *, lossy, **config):
        self.rng = random.Random(seed)
        self.world = World(max_in_flight=6, **config).add_node("a").add_node("b", Hardware(sockets=3, cores_per_zone=2))
        self.outcomes, self.zombies, self.submitted = [], [], 0
        self.actions = {
            self.submit: 8, self.delete: 3, self.touch: 2, self.flap_node: 1, self.watch: 14, self.plan: 20,
            self.bind: 14, self.report: 6, self.tick: 3, self.world.answer_requests: 5, self.new_planner: 1,
            self.wake_zombie: 2, self.world.restart_watcher: 0.5, self.world.write_checkpoints: 1,
        }  # fmt: skip
        if lossy:
            self.actions |= {self.lose_fact: 0.5, self.replace_log: 0.4}

    def run(self, turns=400):
        for action in self.rng.choices(list(self.actions), list(self.actions.values()), k=turns):
            action()
            self.check()
        return self.world

    def calm(self):
        """The faults end. A fact lost from the very end of the log is one that only the watcher's guard notices."""
        self.world.restart_watcher()
        for _ in range(4):
            self.world.wait(400)
            self.check()
        return self.world

    def check(self):
        assert_no_cpu_shared(self.world.pods)

    def submit(self):
        self.submitted += 1
        self.world.put(random_pod(self.rng, f"p{self.submitted}"))

    def delete(self):
        if pods := self.world.pods:
            self.world.remove(self.rng.choice(pods).manifest["metadata"]["name"])

    def touch(self):
        if pods := self.world.pods:
            self.world.put(self.rng.choice(pods).manifest)

    def flap_node(self):
        manifest = self.rng.choice([TWO_ZONES.node("a"), TWO_ZONES.topology("a")])
        self.world.remove("a", manifest["kind"])
        self.world.put(manifest)

    def watch(self):
        self.world.watch(self.rng.randint(1, 8))

    def lose_fact(self):
        self.world.watch(1, lose=True)

    def plan(self):
        self.world.leader.read(self.rng.randint(0, 20))
        self.world.leader.step()

    def bind(self):
        work = self.world.work
        for _ in range(min(len(work), 3)):
            decision, fate = work[self.rng.randrange(len(work))], self.rng.random()
            if fate > 0.25:  # otherwise it is delivered again later
                work.remove(decision)
            if fate < 0.95:  # otherwise it is lost
                self.outcomes.append(self.world.carry_out(decision, refuse=self.rng.random() < 0.2))

    def report(self):
        if self.outcomes:
            self.world.report(self.outcomes.pop(self.rng.randrange(len(self.outcomes))))

    def tick(self):
        self.world.tick(self.rng.choice([0.3, 2, 20]))

    def new_planner(self):
        self.zombies += self.world.leaders
        self.world.restart_planner()

    def wake_zombie(self):
        if self.zombies:
            zombie = self.rng.choice(self.zombies)
            zombie.read(self.rng.randint(0, 10))
            zombie.step()

    def replace_log(self):
        self.world.replace_log()
        self.world.restart_watcher()
        self.new_allocator()
        self.new_planner()

    def new_allocator(self):
        self.world.restart_allocator()


class AdmissionStorm(Storm):
    """Policies come and go that refuse some pods' writes, and labels keep changing. Each Binding is sent only once."""

    def __init__(self, seed, *, lossy):
        super().__init__(seed, lossy=lossy)
        self.forbidden = set()
        self.world.forbids = lambda write: (write.pod.name, type(write)) in self.forbidden
        self.actions |= {self.forbid: 3, self.allow: 1, self.relabel: 14, self.outrun: 14}

    def calm(self):
        self.forbidden.clear()
        return super().calm()

    def forbid(self):
        name = f"p{self.submitted + self.rng.randint(-3, 1)}"
        kinds = PodPlaced, FenceRequested, PodRefused
        self.forbidden.update((name, kind) for kind in self.rng.sample(kinds, self.rng.randint(1, 3)))

    def allow(self):
        self.forbidden.clear()

    def relabel(self):
        for answer in self.world.pods:
            if not answer.node and self.rng.random() < 0.7:
                answer.manifest["metadata"]["labels"] = {"tick": str(self.rng.random())}
                self.world.put(answer.manifest)

    def outrun(self):
        """Records land at once, so that Bindings by uid are common, and stay in flight across takeovers."""
        for decision in [each for each in self.world.work if isinstance(each, PodPlaced) and each.record]:
            self.world.work.remove(decision)
            self.outcomes.append(self.world.carry_out(decision))
        self.world.think()

    def bind(self):
        work = self.world.work
        for _ in range(min(len(work), 2)):
            work.remove(decision := work[self.rng.randrange(len(work))])
            self.outcomes.append(self.world.carry_out(decision))


class DeviceStorm(Storm):
    """Adds claims and gangs, and allocators whose writes land late, twice, or after they were given up."""

    def __init__(self, seed, *, lossy):
        super().__init__(seed, lossy=lossy)
        self.allocators = [self.world.allocator]
        self.world.add(
            device_class(extendedResourceName="example.com/gpu"),
            pool("a", [device("gpu-0", 0), device("gpu-1", 1)], node="a"),
            pool("b", gpus(2, 0), node="b"),
            claim("shared"),
            pod_group("gang", 2),
        )
        self.actions |= {
            self.allocate: 25,
            self.land: 20,
            self.new_allocator: 1.5,
            self.touch_claim: 1,
            self.control: 4,
        }
        self.actions |= {self.submit: 3, self.delete: 1.5, self.watch: 25, self.new_planner: 0.7}

    def check(self):
        super().check()
        assert_no_device_shared(self.world.claims)
        assert_bound_pods_are_reserved(self.world.pods, self.world.claims)

    def calm(self):
        for allocator in self.allocators[:-1]:
            while allocator.writes:
                allocator.land(allocator.writes.popleft())
        return super().calm()

    def submit(self):
        self.submitted += 1
        name, fate = f"p{self.submitted}", self.rng.random()
        options = in_gang("gang") if self.rng.random() < 0.3 else {}
        if fate < 0.2:
            self.world.put(pod(name, **using("shared"), **options))
        elif fate < 0.35:
            self.world.put(pod(name, more={"example.com/gpu": 1}, **options))
        else:
            wanted = option(self.rng.choice([1, 1, 2]))
            for manifest in with_claim(lsr(name, 2, self.rng.choice([None, SNN]), **options), gpu=wanted):
                self.world.put(manifest)

    def allocate(self):
        self.any_allocator().think(self.rng.randint(0, 30))

    def land(self):
        allocator = self.any_allocator()
        for _ in range(min(len(allocator.writes), 2)):
            write, fate = self.rng.choice(allocator.writes), self.rng.random()
            if fate < 0.1 and not isinstance(write, Fence):
                allocator.give_up(write)  # it may still land
            else:
                allocator.land(write)
            if fate > 0.2:
                allocator.writes.remove(write)

    def any_allocator(self):
        return self.rng.choice(self.allocators) if self.rng.random() < 0.15 else self.world.allocator

    def new_allocator(self):
        super().new_allocator()
        self.allocators.append(self.world.allocator)

    def touch_claim(self):
        self.world.put(self.rng.choice(self.world.claims))

    def control(self):
        control_claims(self.world)


class PoolStorm(Storm):
    """Two planners, at their own paces, between whose pools the nodes keep moving."""

    def __init__(self, seed, *, lossy):
        super().__init__(seed, lossy=lossy, pools=Pools("pool", ("other",)), preemption=False)
        self.actions |= {self.move_node: 4, self.plan: 30, self.bind: 8, self.delete: 5, self.new_planner: 0.3}

    def submit(self):
        self.submitted += 1
        selector = self.rng.choice([{}, {"pool": "other"}])
        self.world.put(lsr(f"p{self.submitted}", self.rng.choice([1, 2, 4]), nodeSelector=selector))

    def plan(self):
        leader = self.rng.choice(self.world.leaders)
        leader.read(self.rng.randint(0, 30))
        leader.step()

    def move_node(self):
        if self.rng.random() < 0.3:
            self.world.remove("a", "Node")
        self.world.put(TWO_ZONES.node("a", self.rng.choice([{}, {"pool": "other"}])))


def digest(seeds):
    logs = (kind(seed, lossy=True).run().records for seed in seeds for kind in (Storm, DeviceStorm))
    return hashlib.sha256(b"".join(encode_event(record.event) for log in logs for record in log)).hexdigest()


if __name__ == "__main__":
    print(digest(map(int, sys.argv[1:])))
