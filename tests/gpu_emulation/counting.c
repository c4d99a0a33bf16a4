// Counts what a grid asks of a GPU. Only kernels that were translated for it come here.
#include <stdlib.h>

#define SECTOR 32
#define WARP 32

struct traffic { f64 bytes, sectors; };

struct counts {
    const u64 *blocks;             // the ones to run
    const f64 *weights;            // how many blocks each stands for
    u64 block_count, stretch_count;
    u32 *visits;                   // of the present block: by thread, and then by stretch
    f64 *issues;                   // by stretch: how often a warp went through it
    struct traffic (*traffic)[2];  // by allocation: read, and then written
};

// The threads of a warp act together when each is at the same line for the same time.
struct access { u64 sector; u32 warp, line, visit, writes; };

static const struct counts *counts;
static f64 weight;  // of the present block
static struct access *accesses;
static u64 access_count, access_room;

void enter(u32 stretch) {
    thread->visit = ++counts->visits[thread->rank * counts->stretch_count + stretch];
}

static struct traffic *traffic_at(u64 address, int writes) {
    return counts->traffic[allocation_before(address)] + writes;
}

// No access crosses a sector, since each is aligned to its size.
static void count_access(u64 address, u32 size, int writes, u32 line) {
    if (access_count == access_room) {
        access_room = 2 * access_room + 1024;
        accesses = realloc(accesses, access_room * sizeof *accesses);
    }
    accesses[access_count++] =
        (struct access){address / SECTOR, thread->rank / WARP, line, thread->visit, writes};
    traffic_at(address, writes)->bytes += weight * size;
}

static u64 hash_of(const struct access *access) {
    const u64 odd = 0x9e3779b97f4a7c15;
    u64 mixed = ((access->sector * odd + access->line) * odd + access->visit) * odd + access->warp;
    return mixed * odd >> 32;
}

// A hash table tells which of the block's accesses repeat an earlier one.
static void count_sectors(void) {
    u64 size = 2 * access_count + 1;
    const struct access **table = calloc(size, sizeof *table);
    for (const struct access *access = accesses; access < accesses + access_count; access++) {
        u64 slot = hash_of(access) % size;
        while (table[slot] && memcmp(table[slot], access, sizeof *access)) slot = (slot + 1) % size;
        if (!table[slot]) traffic_at(access->sector * SECTOR, access->writes)->sectors += weight;
        table[slot] = access;
    }
    free(table);
    access_count = 0;
}

// A warp goes through a stretch as often as the thread of it that does so most.
static void count_issues(void) {
    for (u32 first = 0; first < thread_count; first += WARP)
        for (u64 stretch = 0; stretch < counts->stretch_count; stretch++) {
            u32 most = 0;
            for (u32 rank = first; rank < first + WARP && rank < thread_count; rank++) {
                u32 visits = counts->visits[rank * counts->stretch_count + stretch];
                if (visits > most) most = visits;
            }
            counts->issues[stretch] += weight * most;
        }
    memset(counts->visits, 0, thread_count * counts->stretch_count * sizeof *counts->visits);
}
