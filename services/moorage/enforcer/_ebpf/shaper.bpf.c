/* Classifies an uplink's packets, and decides which of them must wait. `make ebpf` builds shaper.bpf.o from it.
 *
 *     uplink ──┬── within the rates: straight on, with no lock ──┬──►
 *              └── otherwise: a veth with the HTB tree ──────────┘
 *
 * HTB alone enforces guarantees, ceilings, priorities and pod limits. It does not see what goes straight on, so while
 * it is in use it is charged for that with phantom packets: copies that take a turn in the tree and are then dropped.
 *
 * The file needs no headers, and program.py has the same layouts of the maps' keys and values.
 */
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long s64;

#define SECTION(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))

/* The kernel's interface */

struct sk_buff {
	u32 len, unused1[3], protocol, unused2[3], priority, unused3, ifindex, tc_index, unused4[29], gso_segs;
};
struct map { u32 type, key_size, value_size, max_entries, flags; };
enum { HASH = 1, LRU_HASH = 9, NO_PREALLOC = 1 };
enum { TCX_NEXT = -1, TCX_DROP = 2 };

static void *(*const map_lookup_elem)(void *map, const void *key) = (void *)1;
static long (*const map_update_elem)(void *map, const void *key, const void *value, u64 flags) = (void *)2;
static long (*const map_delete_elem)(void *map, const void *key) = (void *)3;
static s64 (*const ktime_get_ns)(void) = (void *)5;
static long (*const clone_redirect)(struct sk_buff *, u32 ifindex, u64 flags) = (void *)13;
static long (*const redirect)(u32 ifindex, u64 flags) = (void *)23;
static long (*const skb_load_bytes)(struct sk_buff *, u32 offset, void *to, u32 size) = (void *)26;
static long (*const skb_change_tail)(struct sk_buff *, u32 len, u64 flags) = (void *)38;
static u64 (*const skb_ancestor_cgroup_id)(struct sk_buff *, int level) = (void *)83;

enum { IPV4 = 0x0008, IPV6 = 0xdd86, FRAGMENT_OFFSET = 0xff1f }; /* as a little-endian machine reads them */
enum { TCP = 6, UDP = 17 };
enum { ETHERNET_BYTES = 14, IPV6_BYTES = 40, TCP_BYTES = 32, UDP_BYTES = 8, VXLAN_BYTES = 8 };

/* What the enforcer sets and reads */

enum { EGRESS, INGRESS, DEQUEUED }; /* the hooks; the first two are also the flags of a redirect */
enum { SYSTEM, LS, BE, LEVELS };

struct hook { u32 ifindex, kind; };
struct plan { /* for one direction of one uplink; a cost is the nanoseconds that 65,536 bytes take, or 0 for no limit */
	u32 uplink, direction, queue, has_cgroups, shared_leaf[LEVELS], most_debt;
	u64 ceiling_cost[LEVELS], share_cost[LEVELS];
};
struct state { /* by the index of the plan's queue; a clock is the time at which its rate has paid for all bytes */
	u64 sent_bytes[LEVELS];
	s64 dequeued_at, skipped_at, probed_at, debt[LEVELS], ceiling_clock[LEVELS], share_clock[LEVELS];
	s64 exceeded_at[LEVELS], waiting[LEVELS]; /* the frames in a class's shared leaf, and those that it has dropped */
};
struct flow { u32 far_address[4]; u16 near_port, far_port; u32 protocol; }; /* what masquerade usually leaves alone */

SECTION("maps") struct map plans = { HASH, sizeof(struct hook), sizeof(struct plan), 512 };
SECTION("maps") struct map states = { HASH, 4, sizeof(struct state), 256 };
SECTION("maps") struct map levels = { HASH, 4, 4, 16384, NO_PREALLOC }; /* of each leaf */
SECTION("maps") struct map vxlan_ports = { HASH, 2, 4, 64 };
/* These three give leaves. */
SECTION("maps") struct map addresses = { HASH, 16, 4, 16384, NO_PREALLOC };
SECTION("maps") struct map cgroups = { HASH, 8, 4, 16384, NO_PREALLOC };
SECTION("maps") struct map flows = { LRU_HASH, sizeof(struct flow), 4, 65536 };

enum { BURST_NS = 500000, MOST_AHEAD_NS = 1000000000, SILENCE_NS = 100000000 };
enum { PHANTOM_BYTES = 8000, DEEPEST_CGROUP = 16 };

/* Classification */

struct headers { u32 near_address[4]; struct flow flow; u32 end; };

/* Reads the Ethernet frame that starts at `at`. Behind an IPv6 extension header, and in later fragments, it finds no ports. */
INLINE void parse(struct sk_buff *skb, u32 at, u32 direction, struct headers *found)
{
	struct flow *flow = &found->flow;
	u16 type = 0;
	*found = (struct headers){};
	skb_load_bytes(skb, at + 12, &type, 2);
	at += ETHERNET_BYTES;
	if (type == IPV4) {
		struct { u8 length, tos; u16 unused[2], fragment; u8 ttl, protocol; u16 sum; u32 source, target; } ip = {};
		skb_load_bytes(skb, at, &ip, sizeof ip);
		found->near_address[2] = 0xffff0000; /* mapped into IPv6 */
		found->near_address[3] = direction == EGRESS ? ip.source : ip.target;
		flow->far_address[3] = direction == EGRESS ? ip.target : ip.source;
		flow->protocol = ip.fragment & FRAGMENT_OFFSET ? 0 : ip.protocol;
		at += 4 * (ip.length & 15);
	} else if (type == IPV6) {
		skb_load_bytes(skb, at + 6, &flow->protocol, 1);
		skb_load_bytes(skb, at + (direction == EGRESS ? 8 : 24), found->near_address, 16);
		skb_load_bytes(skb, at + (direction == EGRESS ? 24 : 8), flow->far_address, 16);
		at += IPV6_BYTES;
	}
	if (flow->protocol == TCP || flow->protocol == UDP) {
		u16 ports[2] = {};
		skb_load_bytes(skb, at, ports, sizeof ports);
		flow->near_port = ports[direction];
		flow->far_port = ports[!direction];
		at += flow->protocol == TCP ? TCP_BYTES : UDP_BYTES;
	}
	found->end = at;
}

INLINE u32 leaf_in(void *map, const void *key)
{
	u32 *leaf = map_lookup_elem(map, key);
	return leaf ? *leaf : 0;
}

INLINE u32 leaf_by_cgroup(struct sk_buff *skb)
{
	u32 leaf = 0;
	u64 id;
	for (int level = 1; !leaf && level <= DEEPEST_CGROUP && (id = skb_ancestor_cgroup_id(skb, level)); level++)
		leaf = leaf_in(&cgroups, &id);
	return leaf;
}

/* The packet's leaf, or 0. What arrives for the node's own address gets the leaf of what its flow last sent. */
INLINE u32 classify(struct sk_buff *skb, const struct plan *plan, u32 direction, struct headers *found)
{
	struct flow *flow = &found->flow;
	parse(skb, 0, direction, found);
	u32 leaf = leaf_in(&addresses, found->near_address), priority = skb->priority;
	u16 *target_port = direction == EGRESS ? &flow->far_port : &flow->near_port;
	if (!leaf && flow->protocol == UDP && map_lookup_elem(&vxlan_ports, target_port)) {
		parse(skb, found->end + VXLAN_BYTES, direction, found);
		leaf = leaf_in(&addresses, found->near_address);
	}
	if (direction == INGRESS)
		return leaf ?: leaf_in(&flows, flow);
	if (!leaf && map_lookup_elem(&levels, &priority)) /* nftables has set it, before NAT hid the pod */
		leaf = priority;
	if (!leaf && plan->has_cgroups)
		leaf = leaf_by_cgroup(skb);
	if (flow->near_port && leaf != leaf_in(&flows, flow))
		leaf ? map_update_elem(&flows, flow, &leaf, 0) : map_delete_elem(&flows, flow);
	return leaf;
}

/* Shaping */

/* A stamp is the high byte of tc_index, since a CNI may keep flags in the low one. It is a stage, plus the packet's level,
 * plus OWN_LEAF for a pod with a limit. */
enum { QUEUED = 0x40, PHANTOM = 0x50, RELEASED_EGRESS = 0x60, RELEASED_INGRESS = 0x70, OWN_LEAF = 0x04 };

INLINE u32 released(u32 direction) { return direction == EGRESS ? RELEASED_EGRESS : RELEASED_INGRESS; }
INLINE void stamp(struct sk_buff *skb, u32 value) { skb->tc_index = (skb->tc_index & 0xff) | value << 8; }

INLINE s64 frames(struct sk_buff *skb) { return skb->gso_segs ?: 1; }

/* With the headers that segmentation will repeat. */
INLINE u64 wire_bytes(struct sk_buff *skb, u32 header_bytes) { return skb->len + (frames(skb) - 1) * header_bytes; }

/* Charges a clock for the bytes, and returns whether they were within its rate. */
INLINE int conforms(s64 *clock, u64 cost, u64 bytes, s64 now)
{
	if (!cost)
		return 1;
	s64 due = *clock, took = cost * bytes >> 16;
	if (due < now - BURST_NS) /* CPUs race only over an idle clock */
		*clock = due = now - BURST_NS;
	if (due < now + MOST_AHEAD_NS)
		__sync_fetch_and_add(clock, took);
	return due + took <= now;
}

INLINE void queue_phantom(struct sk_buff *skb, const struct plan *plan, u32 level)
{
	u32 priority = skb->priority;
	stamp(skb, PHANTOM | level);
	skb->priority = plan->shared_leaf[level];
	clone_redirect(skb, plan->queue, EGRESS);
	skb->priority = priority;
	stamp(skb, 0);
}

/* Whether the veth lets packets out. One that is down or gone must not cut traffic off, with or without an enforcer. */
INLINE int queue_works(struct sk_buff *skb, const struct plan *plan, struct state *state, s64 now)
{
	if (now - state->dequeued_at < SILENCE_NS)
		return 1;
	if (state->probed_at <= state->dequeued_at)
		state->probed_at = now;
	queue_phantom(skb, plan, SYSTEM);
	if (now - state->probed_at < SILENCE_NS)
		return 1;
	state->skipped_at = now;
	return 0;
}

/* Whether the class's packet may go round the tree: it is within the rates, and would overtake none that waits. */
INLINE int may_pass(const struct plan *plan, struct state *state, u64 level, u64 bytes, s64 now)
{
	int is_within = conforms(&state->ceiling_clock[level], plan->ceiling_cost[level], bytes, now);
	is_within &= conforms(&state->share_clock[level], plan->share_cost[level], bytes, now);
	for (u64 lower = level + 1; lower < LEVELS; lower++)
		conforms(&state->share_clock[lower], plan->share_cost[lower], bytes, now);
	if (!is_within)
		state->exceeded_at[level] = now;
	else if (state->waiting[level] && now - state->exceeded_at[level] > SILENCE_NS)
		state->waiting[level] = 0; /* the leaf has long been empty, so the rest were dropped */
	return is_within && state->waiting[level] <= 0;
}

INLINE int shape(struct sk_buff *skb, u32 direction)
{
	const struct plan *plan = map_lookup_elem(&plans, &(struct hook){ skb->ifindex, direction });
	struct state *state = plan ? map_lookup_elem(&states, &plan->queue) : 0;
	if (!state)
		return TCX_NEXT;
	if ((skb->tc_index >> 8 & 0xf0) == released(direction)) {
		u64 shared_by = skb->tc_index >> 8 & 0x0f;
		if (shared_by < LEVELS)
			__sync_fetch_and_add(&state->waiting[shared_by], -frames(skb));
		return TCX_NEXT;
	}

	struct headers found;
	u32 leaf = classify(skb, plan, direction, &found), *known = leaf ? map_lookup_elem(&levels, &leaf) : 0;
	u64 level = known ? *known : SYSTEM;
	if (level >= LEVELS)
		return TCX_NEXT;
	leaf = known ? leaf : plan->shared_leaf[SYSTEM];

	u64 bytes = wire_bytes(skb, found.end);
	s64 now = ktime_get_ns();
	int is_shared = leaf == plan->shared_leaf[level];
	if (may_pass(plan, state, level, bytes, now) && is_shared) {
		if (now - state->dequeued_at < SILENCE_NS && state->debt[level] < plan->most_debt)
			__sync_fetch_and_add(&state->debt[level], bytes);
	} else if (queue_works(skb, plan, state, now)) {
		if (is_shared)
			__sync_fetch_and_add(&state->waiting[level], frames(skb));
		stamp(skb, QUEUED | level | (is_shared ? 0 : OWN_LEAF));
		skb->priority = leaf;
		return redirect(plan->queue, EGRESS);
	}
	__sync_fetch_and_add(&state->sent_bytes[level], bytes);
	return TCX_NEXT;
}

SECTION("egress") int on_egress(struct sk_buff *skb) { return shape(skb, EGRESS); }
SECTION("ingress") int on_ingress(struct sk_buff *skb) { return shape(skb, INGRESS); }

/* Takes what leaves the HTB tree, at the veth's other end, back to the hook that it came from. */
SECTION("dequeued") int on_dequeued(struct sk_buff *skb)
{
	const struct plan *plan = map_lookup_elem(&plans, &(struct hook){ skb->ifindex, DEQUEUED });
	struct state *state = plan ? map_lookup_elem(&states, &plan->queue) : 0;
	u64 stage = skb->tc_index >> 8 & 0xf0, rest = skb->tc_index >> 8 & 0x0f, level = rest & ~OWN_LEAF;
	if (!state || level >= LEVELS || (stage != QUEUED && stage != PHANTOM))
		return TCX_DROP;
	state->dequeued_at = ktime_get_ns();

	if (stage == PHANTOM && skb->len < PHANTOM_BYTES && state->debt[level] >= PHANTOM_BYTES)
		skb_change_tail(skb, PHANTOM_BYTES, 0); /* so that a debt takes few packets to pay */
	u64 bytes = wire_bytes(skb, ETHERNET_BYTES + (skb->protocol == IPV6 ? IPV6_BYTES : 20) + TCP_BYTES);
	for (u64 each = 0; each < LEVELS; each++)
		if ((stage == QUEUED || each == level) && state->debt[each] >= (s64)(bytes > PHANTOM_BYTES ? bytes : PHANTOM_BYTES)) {
			__sync_fetch_and_add(&state->debt[each], -bytes);
			queue_phantom(skb, plan, each);
		}
	if (stage == PHANTOM)
		return TCX_DROP;
	__sync_fetch_and_add(&state->sent_bytes[level], bytes);
	stamp(skb, released(plan->direction) | rest);
	return redirect(plan->uplink, plan->direction);
}
