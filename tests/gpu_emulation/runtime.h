// What the steps of a kernel can call. No system header, because each build would parse it again.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef unsigned __int128 u128;
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long long s64;
typedef __int128 s128;
typedef float f32;
typedef double f64;

#define REINTERPRET(From, To, x) (((union { From from; To to; }){.from = (x)}).to)
#define bits_of_f32(x) REINTERPRET(f32, u32, x)
#define bits_of_f64(x) REINTERPRET(f64, u64, x)
#define f32_of_bits(x) REINTERPRET(u32, f32, x)
#define f64_of_bits(x) REINTERPRET(u64, f64, x)

// machine.c

#define VARIABLE_SPACING (1 << 20)
#define BLOCK_SPACING (1 << 16)  // of the addresses that reach the shared memory of other blocks
enum space { GENERIC, GLOBAL, SHARED, LOCAL, CONSTANT, PARAMETER };

struct variable {
    u64 start, size;
    u8 *bytes;
    u64 space, thread_stride, is_dynamic;
};

// Goes on to the steps after it. Returns a branch's target, or none if the thread stops or waits.
typedef const u64 *step_function(const u64 *words, u64 *registers);
#define take_step(step) ((step_function *)*(step))((step) + 1, registers)

struct kernel {
    const u64 *steps;
    u64 *registers;
    struct variable *variables;
    u64 register_stride, variable_count, waits, cluster;
};

struct thread {
    u32 index[3], block_index[3];
    u32 rank, block;  // within its cluster, which most often is just one block
    enum { READY, AT_CLUSTER_BARRIER, AT_BLOCK_BARRIER, AT_WARP_BARRIER, FINISHED } state;
    u32 line, members, peers, offered, published, visit;
    const u64 *resume;
};

extern struct thread *thread;
extern u32 grid_size[3], block_size[3], block_ayes, block_noes;

u8 *locate(u64 address, u32 size, enum space space, int writes, u32 line);
void trap(u32 line);
u64 in_other_block(u64 address, u32 block, u32 line);
void wait_for_cluster(u32 line);
void wait_for_block(u32 offered, u32 line);
void wait_for_warp(u32 members, u32 offered, u32 line);
u64 shuffle(int mode, u32 lane_operand, u32 bounds);
u32 ballot(void);
s64 div_s64(s64, s64, u32 line), rem_s64(s64, s64, u32 line);
u64 div_u64(u64, u64, u32 line), rem_u64(u64, u64, u32 line);

// counting.c

void enter(u32 stretch);

// numbers.c. Out of line, so that the compiler cannot fuse them or move them past set_rounding.

enum rounding { NEAREST, TOWARD_ZERO, DOWNWARD, UPWARD };

#define DECLARE_ARITHMETIC(T)                                                                  \
    T add_##T(T, T), sub_##T(T, T), mul_##T(T, T), div_##T(T, T), fma_##T(T, T, T), rcp_##T(T), \
        sqrt_##T(T), neg_##T(T), abs_##T(T), min_##T(T, T), max_##T(T, T), min_nan_##T(T, T),   \
        max_nan_##T(T, T), T##_from_integer(s128);
DECLARE_ARITHMETIC(f32)
DECLARE_ARITHMETIC(f64)

void set_rounding(enum rounding);
f32 flush(f32), f32_from_f64(f64), spoiled(f64 exact, int ulp, f32 operand);
f64 exact_ex2(f64);
f64 saturate(f64), round_to_integer(f64, enum rounding);
f64 fma_to_odd(f64, f64, f64), f64_to_odd(s128);
f64 widen_f16(u16), widen_bf16(u16);
u16 narrow_f16(f64, enum rounding), narrow_bf16(f64, enum rounding);
u64 to_s64(f64, int bits, u64 nan), to_u64(f64, int bits, u64 nan);
s128 clamp(s128 x, s128 low, s128 high);
u64 extract_bits(u64 x, u32 start, u32 length, u32 bits, int is_signed);
u64 insert_bits(u64 field, u64 into, u32 start, u32 length);
u64 reverse_bits(u64);
u32 bit_length(u64), prmt(u32, u32, u32), lop3(u32, u32, u32, u32);
