// Runs a grid, one thread at a time, and checks every access to memory.
#include <setjmp.h>
#include <string.h>

#include "runtime.h"

#define POISON 0xa5
enum problem { NONE, MISALIGNED, OUT_OF_BOUNDS, DIVISION_BY_ZERO, TRAP, DEADLOCK };

struct allocation { u64 start, size; };
struct fault { u64 problem, line, address, size, writes, block[3], thread[3]; };

struct thread *thread;
u32 grid_size[3], block_size[3], block_ayes, block_noes;

static struct thread threads[8 * 1024];  // of one cluster
static u32 thread_count;
static const struct kernel *running;
static const struct allocation *allocations;  // sorted
static u64 allocation_count;
static struct allocation recent[256];  // by line, since an instruction keeps to one array
static struct fault *fault;
static jmp_buf abandon;

static _Noreturn void fail(enum problem problem, u32 line) {
    fault->problem = problem;
    fault->line = line;
    for (int axis = 0; axis < 3; axis++) {
        fault->block[axis] = thread->block_index[axis];
        fault->thread[axis] = thread->index[axis];
    }
    longjmp(abandon, 1);
}

void trap(u32 line) { fail(TRAP, line); }

// A GPU would carry on with an unspecified result.
static void check_divisor(u64 divisor, u32 line) {
    if (divisor == 0) fail(DIVISION_BY_ZERO, line);
}

s64 div_s64(s64 a, s64 b, u32 line) { return check_divisor(b, line), b == -1 ? -a : a / b; }
s64 rem_s64(s64 a, s64 b, u32 line) { return check_divisor(b, line), b == -1 ? 0 : a % b; }
u64 div_u64(u64 a, u64 b, u32 line) { return check_divisor(b, line), a / b; }
u64 rem_u64(u64 a, u64 b, u32 line) { return check_divisor(b, line), a % b; }

static int holds(u64 start, u64 length, u64 address, u32 size) {
    return address - start < length && size <= length - (address - start);
}

static u8 *in_variable(u64 address, u32 size, enum space space, int writes) {
    const struct variable *variable = running->variables + (address / VARIABLE_SPACING - 1);
    if (space != GENERIC && space != variable->space) return 0;
    if (writes && (variable->space == CONSTANT || variable->space == PARAMETER)) return 0;
    u64 own = thread->rank * variable->thread_stride;
    if (variable->space == SHARED) {
        u64 other = (address - variable->start) / BLOCK_SPACING;
        if (other > running->cluster) return 0;
        address -= other * BLOCK_SPACING;
        own = (other ? other - 1 : thread->block) * variable->size;
    }
    if (!holds(variable->start, variable->size, address, size)) return 0;
    return variable->bytes + own + (address - variable->start);
}

u64 in_other_block(u64 address, u32 block, u32 line) {
    if (block >= running->cluster) fail(OUT_OF_BOUNDS, line);
    return address + (block + 1) * BLOCK_SPACING;
}

static u64 allocation_before(u64 address) {
    u64 low = 0, high = allocation_count;
    while (high - low > 1) {
        u64 middle = (low + high) / 2;
        if (allocations[middle].start <= address) low = middle;
        else high = middle;
    }
    return low;
}

#include "counting.c"

static u8 *in_allocation(u64 address, u32 size, struct allocation *guess) {
    if (!holds(guess->start, guess->size, address, size) && allocation_count)
        *guess = allocations[allocation_before(address)];
    return holds(guess->start, guess->size, address, size) ? (u8 *)address : 0;
}

// An aligned vector that begins in an allocation cannot reach another page, so it may be read.
static int is_covering(u32 size, int writes) { return size >= 4 && !writes; }

u8 *locate(u64 address, u32 size, enum space space, int writes, u32 line) {
    u8 *found = 0;
    if (address / VARIABLE_SPACING - 1 < running->variable_count)
        found = in_variable(address, size, space, writes);
    else if (space == GENERIC || space == GLOBAL) {
        found = in_allocation(address, is_covering(size, writes) ? 1 : size, recent + line % 256);
        if (counts && found) count_access(address, size, writes, line);
    }
    if (found && (address & (size - 1)) == 0) return found;
    *fault = (struct fault){.address = address, .size = size, .writes = writes};
    fail(found ? MISALIGNED : OUT_OF_BOUNDS, line);
}

void wait_for_block(u32 offered, u32 line) {
    thread->state = AT_BLOCK_BARRIER;
    thread->offered = offered;
    thread->line = line;
}

void wait_for_cluster(u32 line) {
    wait_for_block(0, line);
    thread->state = AT_CLUSTER_BARRIER;
}

void wait_for_warp(u32 members, u32 offered, u32 line) {
    wait_for_block(offered, line);
    thread->state = AT_WARP_BARRIER;
    thread->members = members;
}

static struct thread *warp_of(const struct thread *member) { return threads + (member->rank & ~31); }

// The value, with bit 32 set if its lane was in range.
u64 shuffle(int mode, u32 lane_operand, u32 bounds) {
    enum { UP, DOWN, BUTTERFLY, INDEX };
    int lane = thread->rank % 32, given = lane_operand & 31, segment = bounds >> 8 & 31;
    int limit = (lane & segment) | (bounds & 31 & ~segment);
    int source = mode == UP          ? lane - given
                 : mode == DOWN      ? lane + given
                 : mode == BUTTERFLY ? lane ^ given
                                     : (lane & segment) | (given & ~segment);
    u64 in_range = mode == UP ? source >= limit : source <= limit;
    if (!in_range) source = lane;
    u32 value = thread->peers >> source & 1 ? warp_of(thread)[source].published : ~0u;
    return in_range << 32 | value;
}

u32 ballot(void) {
    u32 ayes = 0;
    for (int lane = 0; lane < 32; lane++)
        if (thread->peers >> lane & 1 && warp_of(thread)[lane].published) ayes |= 1u << lane;
    return ayes;
}

static int release_warp(struct thread *waiting) {
    struct thread *warp = warp_of(waiting);
    u32 peers = 0;
    for (u32 lane = 0; lane < 32 && warp + lane < threads + thread_count; lane++) {
        if (!(waiting->members >> lane & 1) || warp[lane].state == FINISHED) continue;
        if (warp[lane].state != AT_WARP_BARRIER || warp[lane].members != waiting->members) return 0;
        peers |= 1u << lane;
    }
    for (u32 lane = 0; lane < 32; lane++)
        if (peers >> lane & 1) {
            warp[lane].state = READY;
            warp[lane].peers = peers;
            warp[lane].published = warp[lane].offered;
        }
    return peers != 0;
}

// Let waiting threads go on. False when all have finished.
static int release(void) {
    int released = 0;
    struct thread *stuck = 0, *end = threads + thread_count;
    for (struct thread *each = threads; each < end; each++)
        if (each->state == AT_WARP_BARRIER) {
            if (release_warp(each)) released = 1;
            else stuck = each;
        }
    if (released) return 1;
    if (stuck) thread = stuck, fail(DEADLOCK, stuck->line);
    block_ayes = block_noes = 0;
    struct thread *first = 0;  // one block goes on at a time, since the votes are for one
    for (struct thread *each = threads; each < end; each++)
        if (each->state == AT_BLOCK_BARRIER && (!first || each->block == first->block)) {
            first = each;
            each->state = READY;
            ++*(each->offered ? &block_ayes : &block_noes);
        }
    if (first) return 1;
    for (struct thread *each = threads; each < end; each++)
        if (each->state == AT_CLUSTER_BARRIER) each->state = READY, released = 1;
    return released;
}

static void poison(enum space space, u32 rank) {
    for (u32 i = 0; i < running->variable_count; i++) {
        const struct variable *variable = running->variables + i;
        u64 size = variable->size * (space == SHARED ? running->cluster : 1);
        if (variable->space == space)
            memset(variable->bytes + rank * variable->thread_stride, POISON, size);
    }
}

static void run_cluster(int backwards, int has_locals) {
    poison(SHARED, 0);
    for (u32 rank = 0; rank < thread_count; rank++) {
        threads[rank].state = READY;
        threads[rank].resume = 0;
    }
    do {
        for (u32 turn = 0; turn < thread_count; turn++) {
            thread = threads + (backwards ? thread_count - 1 - turn : turn);
            if (thread->state != READY) continue;
            if (has_locals && !thread->resume) poison(LOCAL, thread->rank);
            thread->state = FINISHED;  // unless it stops to wait
            u64 *registers = running->registers + thread->rank * running->register_stride;
            for (const u64 *step = thread->resume ? thread->resume : running->steps; step;)
                step = take_step(step);
        }
    } while (running->waits && release());
}

static void unravel(u64 rank, const u32 *size, u32 *index) {
    for (int axis = 0; axis < 3; rank /= size[axis++]) index[axis] = rank % size[axis];
}

void run_grid(const struct kernel *kernel, const u32 *grid, const u32 *block, u32 dynamic_shared,
              void **arguments, const struct allocation *memory, u64 memory_count, int backwards,
              const struct counts *wanted_counts, struct fault *report) {
    running = kernel, allocations = memory, allocation_count = memory_count, fault = report;
    counts = wanted_counts, access_count = 0;
    memset(recent, 0, sizeof recent);
    memcpy(grid_size, grid, sizeof grid_size);
    memcpy(block_size, block, sizeof block_size);
    int has_locals = 0;
    for (u32 i = 0; i < kernel->variable_count; i++) {
        struct variable *variable = kernel->variables + i;
        if (variable->space == PARAMETER) memcpy(variable->bytes, *arguments++, variable->size);
        if (variable->is_dynamic) variable->size = dynamic_shared;
        has_locals |= variable->space == LOCAL;
    }
    u32 block_threads = block[0] * block[1] * block[2];
    thread_count = block_threads * kernel->cluster;
    for (u32 rank = 0; rank < thread_count; rank++) {
        threads[rank].rank = rank;
        threads[rank].block = rank / block_threads;
        unravel(rank % block_threads, block, threads[rank].index);
    }
    if (setjmp(abandon)) return;
    u64 clusters = counts ? counts->block_count : (u64)grid[0] * grid[1] * grid[2] / kernel->cluster;
    for (u64 turn = 0; turn < clusters; turn++) {
        u64 number = backwards ? clusters - 1 - turn : turn;
        u64 first_block = (counts ? counts->blocks[number] : number) * kernel->cluster;
        for (u32 rank = 0; rank < thread_count; rank++) {
            u32 *index = threads[rank].block_index;
            if (rank % block_threads) memcpy(index, threads[rank - 1].block_index, 3 * sizeof *index);
            else unravel(first_block + threads[rank].block, grid, index);
        }
        if (counts) weight = counts->weights[number];
        run_cluster(backwards, has_locals);
        if (counts) count_sectors(), count_issues();
    }
}
