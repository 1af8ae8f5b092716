/* A stand-in for a CNI that routes IPv4 in eBPF, round netfilter, and lets no later program see a packet. */
typedef unsigned int u32;
typedef unsigned long long u64;
#define SECTION(name) __attribute__((section(name), used))

static void *(*const map_lookup_elem)(void *map, const void *key) = (void *)1;
static long (*const skb_load_bytes)(void *skb, u32 offset, void *to, u32 size) = (void *)26;
static long (*const redirect_neigh)(u32 ifindex, void *next_hop, int size, u64 flags) = (void *)152;
static long (*const redirect_peer)(u32 ifindex, u64 flags) = (void *)155;

enum { HASH = 1, PROTOCOL = 4, IPV4 = 0x0008, TARGET_AT = 30, TCX_PASS = 0 };

SECTION("maps") u32 routes[5] = { HASH, 4, 4, 64 }; /* from an address to an interface */

static inline __attribute__((always_inline)) u32 *route(u32 *skb)
{
	u32 target;
	return skb[PROTOCOL] != IPV4 || skb_load_bytes(skb, TARGET_AT, &target, 4) ? 0 : map_lookup_elem(&routes, &target);
}

SECTION("from_pod") int on_pod(u32 *skb) { u32 *to = route(skb); return to ? redirect_neigh(*to, 0, 0, 0) : TCX_PASS; }
SECTION("from_uplink") int on_uplink(u32 *skb) { u32 *to = route(skb); return to ? redirect_peer(*to, 0) : TCX_PASS; }
SECTION("to_uplink") int on_leaving(u32 *skb) { return TCX_PASS; }
