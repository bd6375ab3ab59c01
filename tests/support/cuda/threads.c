// Runs a kernel's threads on the host, each as a fibre, with the barriers and warp-wide instructions of the PTX ISA.
//
// A warp runs as far as it can, up to a barrier, before the next one starts. That is a legal order, and the one in
// which a missing barrier does the most harm. Odd blocks take the warps in reverse.
#undef _FORTIFY_SOURCE
#include <math.h>
#include <setjmp.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

enum { WARP = 32, MOST_THREADS = 1024, STACK = 1 << 17 };
enum State { READY, AT_BARRIER, AT_WARP_OP, ENDED };
enum Op { BUTTERFLY, LDMATRIX_2, LDMATRIX_4, MMA_F16, MMA_BF16, MMA_TF32, MMA_SS, MMA_SU, MMA_US, MMA_UU };

typedef struct {
    jmp_buf place;
    int started, state, op;
    void *site;
    uint64_t *in;  // a cell for each operand
    uint32_t *out;
} Thread;

static Thread threads[MOST_THREADS];
static jmp_buf scheduler;
static int thread, block;
static void (*kernel)(void **);
static void **parameters;

static void pause_as(int state, void *site) {
    Thread *self = &threads[thread];
    self->state = state, self->site = site;
    if (!_setjmp(self->place)) _longjmp(scheduler, 1);
}

static void fibre(void) {
    for (;;) {
        kernel(parameters);
        pause_as(ENDED, 0);
    }
}

static void resume(int number, int afresh) {
    static char *stacks[MOST_THREADS];
    static ucontext_t context;
    thread = number;
    if (_setjmp(scheduler)) return;
    if (threads[number].started && !afresh) _longjmp(threads[number].place, 1);
    threads[number].started = 1;
    getcontext(&context);
    context.uc_stack.ss_sp = stacks[number] = stacks[number] ? stacks[number] : malloc(STACK);
    context.uc_stack.ss_size = STACK;
    makecontext(&context, fibre, 0);
    setcontext(&context);
}

int model_thread(void) { return thread; }
int model_block(void) { return block; }
void model_barrier(void) { pause_as(AT_BARRIER, __builtin_return_address(0)); }

void model_warp_op(int op, uint64_t *in, uint32_t *out) {
    threads[thread].op = op, threads[thread].in = in, threads[thread].out = out;
    pause_as(AT_WARP_OP, 0);
}

static float as_float(uint32_t bits) {
    float x;
    memcpy(&x, &bits, 4);
    return x;
}

// cvt.rna.tf32.f32: to nearest, with ties away from zero.
uint32_t model_tf32(float x) {
    uint32_t bits;
    memcpy(&bits, &x, 4);
    return isnan(x) ? 0x7FFFFFFF : isinf(x) ? bits : (bits + 0x1000) & ~0x1FFFu;
}

static double from_half(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double magnitude = exponent == 31 ? (fraction ? NAN : INFINITY)
                       : exponent     ? ldexp(1024 + fraction, exponent - 25)
                                      : ldexp(fraction, -24);
    return bits >> 15 ? -magnitude : magnitude;
}

// Element i of a fragment, whose registers hold their elements from low to high.
static double element(int op, int is_b, const uint64_t *registers, int i) {
    if (op == MMA_TF32) return as_float(registers[i] & ~0x1FFFu);
    uint16_t half = op <= MMA_BF16 ? registers[i / 2] >> 16 * (i % 2) : 0;
    if (op == MMA_F16) return from_half(half);
    if (op == MMA_BF16) return as_float((uint32_t)half << 16);
    uint8_t byte = registers[i / 4] >> 8 * (i % 4);
    return (op == MMA_SS || op == (is_b ? MMA_US : MMA_SU)) ? (int8_t)byte : byte;
}

// "Matrix Fragments for" mma.m16n8k8, mma.m16n8k16 with floating point type, and mma.m16n8k32.
static void mma(int op, Thread *lanes) {
    double a[16][32], b[32][8];
    int k = op == MMA_TF32 ? 8 : op <= MMA_BF16 ? 16 : 32;
    for (int lane = 0; lane < WARP; lane++) {
        int group = lane >> 2, in_group = lane % 4;
        for (int i = 0; i < k / 2; i++) {
            int row, col;
            if (k == 8) {
                row = i == 0 || i == 2 ? group : group + 8;
                col = i < 2 ? in_group : in_group + 4;
            } else if (k == 16) {
                row = i < 2 || (4 <= i && i < 6) ? group : group + 8;
                col = in_group * 2 + (i & 1) + (i >= 4 ? 8 : 0);
            } else {
                row = i < 4 || (8 <= i && i < 12) ? group : group + 8;
                col = in_group * 4 + (i & 3) + (i >= 8 ? 16 : 0);
            }
            a[row][col] = element(op, 0, lanes[lane].in, i);
        }
        for (int i = 0; i < k / 4; i++) {
            int row = k == 8    ? in_group + (i ? 4 : 0)
                      : k == 16 ? in_group * 2 + (i & 1) + (i >= 2 ? 8 : 0)
                                : in_group * 4 + (i & 3) + (i >= 4 ? 16 : 0);
            b[row][group] = element(op, 1, lanes[lane].in + 4, i);
        }
    }
    for (int lane = 0; lane < WARP; lane++)
        for (int i = 0; i < 4; i++) {
            int row = (lane >> 2) + (i >= 2 ? 8 : 0), col = lane % 4 * 2 + (i & 1);
            uint32_t c = lanes[lane].in[6 + i];
            double sum = 0;
            for (int j = 0; j < k; j++) sum += a[row][j] * b[j][col];
            float d = sum + as_float(c);
            if (k == 32) lanes[lane].out[i] = c + (uint32_t)(int32_t)sum;
            else memcpy(&lanes[lane].out[i], &d, 4);
        }
}

static const char *warp_op(Thread *lanes) {
    int op = lanes[0].op;
    if (op >= MMA_F16) return mma(op, lanes), NULL;
    for (int lane = 0; lane < WARP; lane++) {
        uint64_t *in = lanes[lane].in;
        if (op == BUTTERFLY) {  // the member mask, the value, the lanes to flip, and the clamp
            if ((uint32_t)in[0] != 0xFFFFFFFF || (uint32_t)in[3] != 31) return "only whole-warp shuffles are modelled";
            lanes[lane].out[0] = lanes[lane ^ (in[2] & 31)].in[1];
            continue;
        }
        // Lanes 8m to 8m + 7 give the rows of matrix m, and each four lanes receive one row of it.
        for (int m = 0; m < (op == LDMATRIX_2 ? 2 : 4); m++) {
            uint32_t *row = (uint32_t *)lanes[8 * m + lane / 4].in[0];
            if ((uintptr_t)row % 16) return "a row of ldmatrix is not aligned to 16 bytes";
            lanes[lane].out[m] = row[lane % 4];
        }
    }
    return NULL;
}

static const char *run_warp(int first, int count, int afresh) {
    Thread *lanes = threads + first;
    for (;;) {
        int waiting = 0;
        for (int lane = 0; lane < count; lane++) {
            resume(first + lane, afresh && lanes[lane].state != ENDED);
            waiting += lanes[lane].state == AT_WARP_OP && lanes[lane].op == lanes[0].op;
        }
        afresh = 0;
        for (int lane = 0; lane < count; lane++)
            if (lanes[lane].state == AT_WARP_OP && waiting != WARP) return "a warp-wide instruction lacks some lanes";
        if (!waiting) return NULL;
        const char *fault = warp_op(lanes);
        if (fault) return fault;
    }
}

// Gives a description of the fault, if there is one. Shared memory starts each block full of NaNs.
const char *model_launch(void (*entry)(void **), void **values, int blocks, int count, char **shared, int *sizes) {
    kernel = entry, parameters = values;
    int warps = (count + WARP - 1) / WARP;
    for (block = 0; block < blocks; block++) {
        for (int i = 0; shared[i]; i++) memset(shared[i], 0xFF, sizes[i]);
        int afresh = 1;
        do {
            for (int n = 0; n < warps; n++) {
                int first = (block % 2 ? warps - 1 - n : n) * WARP;
                const char *fault = run_warp(first, count - first < WARP ? count - first : WARP, afresh);
                if (fault) return fault;
            }
            afresh = 0;
            for (int i = 0; i < count; i++)
                if (threads[i].state != threads[0].state || threads[i].site != threads[0].site)
                    return "the threads of a block do not all reach the same barrier";
        } while (threads[0].state != ENDED);
    }
    return NULL;
}
