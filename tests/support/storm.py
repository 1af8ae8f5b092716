"""A seeded run in which facts, decisions and outcomes are delayed, repeated, reordered and lost."""

import hashlib
import random
import sys

from moorage.events.records import encode_event
from moorage.lab.hardware import TWO_ZONES, Hardware
from tests.support.answers import assert_no_cpu_shared
from tests.support.manifests import SNN, ls, lsr, pod
from tests.support.world import World


def random_pod(rng, name):
    policy, priority = rng.choice([None, SNN, SNN, "Restricted", "BestEffort"]), rng.choice([0, 0, 5])
    if rng.random() < 0.8:
        return lsr(name, rng.choice([1, 2, 4, 6, 10]), policy, exclusive="Preferred", priority=priority)
    return ls(name, "500m", policy) if rng.random() < 0.7 else pod(name, policy="Nonsense")


class Storm:
    def __init__(self, seed, *, lossy):
        self.rng = random.Random(seed)
        self.world = World(max_in_flight=6).add_node("a").add_node("b", Hardware(sockets=3, cores_per_zone=2))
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
            assert_no_cpu_shared(self.world.pods)
        return self.world

    def calm(self):
        """The faults end. A fact lost from the very end of the log is one that only the watcher's guard notices."""
        self.world.restart_watcher()
        for _ in range(4):
            self.world.wait(400)
            assert_no_cpu_shared(self.world.pods)
        return self.world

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
        self.zombies.append(self.world.leader)
        self.world.restart_planner()

    def wake_zombie(self):
        if self.zombies:
            zombie = self.rng.choice(self.zombies)
            zombie.read(self.rng.randint(0, 10))
            zombie.step()

    def replace_log(self):
        self.world.replace_log()
        self.world.restart_watcher()
        self.new_planner()


def digest(seeds):
    logs = (Storm(seed, lossy=True).run().records for seed in seeds)
    return hashlib.sha256(b"".join(encode_event(record.event) for log in logs for record in log)).hexdigest()


if __name__ == "__main__":
    print(digest(map(int, sys.argv[1:])))
