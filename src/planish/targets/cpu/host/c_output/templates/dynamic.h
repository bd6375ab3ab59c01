#ifndef PLANISH_DYNAMIC_
#define PLANISH_DYNAMIC_

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#ifdef _WIN32
#ifndef NOMINMAX
#define NOMINMAX
#endif
#include <malloc.h>
#include <windows.h>

static inline int64_t planish_memory_(void) {
    MEMORYSTATUSEX status;
    status.dwLength = sizeof status;
    return GlobalMemoryStatusEx(&status) ? (int64_t)status.ullTotalPhys : INT64_MAX;
}
static inline int planish_cores_(void) {
    SYSTEM_INFO system;
    GetSystemInfo(&system);
    return (int)system.dwNumberOfProcessors;
}
static inline uint64_t planish_process_(void) { return GetCurrentProcessId(); }
static inline int64_t planish_count_(int64_t *counter) { return InterlockedIncrement64(counter); }
static inline void planish_free_slot_(void *memory) { _aligned_free(memory); }
#else
#include <pthread.h>
#include <unistd.h>

#ifdef __APPLE__
/* Under _POSIX_C_SOURCE, Apple's headers hide both this and the names that sysconf would need. */
#ifdef __cplusplus
extern "C"
#endif
int sysctlbyname(const char *, void *, size_t *, void *, size_t);

static inline int64_t planish_memory_(void) {
    int64_t bytes;
    size_t size = sizeof bytes;
    return sysctlbyname("hw.memsize", &bytes, &size, NULL, 0) ? INT64_MAX : bytes;
}
static inline int planish_cores_(void) {
    int cores;
    size_t size = sizeof cores;
    return sysctlbyname("hw.activecpu", &cores, &size, NULL, 0) ? 1 : cores;
}
#else
static inline int64_t planish_memory_(void) { return (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE); }
static inline int planish_cores_(void) { return (int)sysconf(_SC_NPROCESSORS_ONLN); }
#endif
static inline uint64_t planish_process_(void) { return (uint64_t)getpid(); }
static inline int64_t planish_count_(int64_t *counter) { return __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED); }
static inline void planish_free_slot_(void *memory) { free(memory); }
#endif

typedef struct {
    void *data;
    int64_t shape[PLANISH_MAX_RANK];
} planish_tensor;

typedef struct {
    planish_driver_ driver;
    const int32_t *table;
    const int64_t *frame;
    const char *faults;
    const planish_port *inputs, *outputs;
    int cells, start, first_slot, slots;
} planish_program_;

/* The working memory of one caller. Threads that run a model at once each need their own, and may share the weights. */
typedef struct {
    int64_t seed;    /* of the next run's random operations; each run advances it */
    char error[512]; /* why the last call failed */
    const planish_program_ *program_;
    const void *weights_;
    int64_t *frame_;
    int threads_;
} planish_context;

static inline void planish_reset_(planish_context *context) {
    const planish_program_ *program = context->program_;
    int64_t *frame = context->frame_;
    for (int i = 0; i < program->slots; i++) planish_free_slot_((void *)(uintptr_t)frame[program->first_slot + 2 * i]);
    memcpy(frame, program->frame, (size_t)program->cells * sizeof *frame);
    frame[PLANISH_CELL_THREADS_] = context->threads_;
    frame[PLANISH_CELL_WEIGHTS_] = (int64_t)(uintptr_t)context->weights_;
    frame[PLANISH_CELL_MEMORY_LEFT_] = planish_memory_();
}

static inline planish_status planish_fail_(planish_context *context, planish_status status, const char *format,
                                           const char *name) {
    snprintf(context->error, sizeof context->error, format, name);
    return status;
}

static inline planish_status planish_open_(planish_context *context, const planish_program_ *program,
                                           const void *weights, int threads, planish_status of_weights) {
    static int64_t opened;
    if (!context) return PLANISH_BAD_ARGUMENT;
    memset(context, 0, sizeof *context);
    if (of_weights == PLANISH_BAD_WEIGHTS)
        return planish_fail_(context, of_weights, "%s", "these are not the weights of this build");
    if (of_weights || threads < 0)
        return planish_fail_(context, PLANISH_BAD_ARGUMENT, "%s",
                             of_weights ? "the weights must be aligned to 64 bytes" : "threads cannot be negative");
    if (!threads) threads = planish_cores_();
    context->threads_ = threads < 1 ? 1 : threads > PLANISH_MAX_THREADS ? PLANISH_MAX_THREADS : threads;
    context->seed = (int64_t)(((uint64_t)time(0) << 32 ^ planish_process_() << 8 ^ (uintptr_t)context) +
                              ((uint64_t)planish_count_(&opened) << 48));
    context->program_ = program;
    context->weights_ = weights;
    context->frame_ = (int64_t *)calloc((size_t)program->cells, sizeof(int64_t));
    if (!context->frame_) return planish_fail_(context, PLANISH_NO_MEMORY, "%s", "out of memory");
    planish_reset_(context);
    return PLANISH_OK;
}

static inline void planish_close_(planish_context *context) {
    if (!context || !context->frame_) return;
    planish_reset_(context);
    free(context->frame_);
    context->frame_ = 0;
}

/* Runs the table from one instruction. If that fails, the faults say which operation did, and why. */
static inline planish_status planish_step_(planish_context *context, int64_t first) {
    const int64_t *frame = context->frame_;
    const char *entry = context->program_->faults;
    char *out = context->error, *const end = out + sizeof context->error - 24, *rest;
    planish_status status = planish_drive_(context->program_->driver, context->frame_, context->program_->table, first);
    while (status && *entry) {
        const char *message = entry + strlen(entry) + 1;
        if (strtol(entry, &rest, 10) == frame[PLANISH_CELL_STOPPED_AT_] &&
            strtol(rest, &rest, 10) == frame[PLANISH_CELL_FAILED_CHECK_]) {
            if (status == PLANISH_OVERFLOW) message = "a size overflows 64 bits";
            if (status == PLANISH_NO_MEMORY) message = "out of memory";
            out += snprintf(out, 256, "%.250s: ", rest + 1);
            for (; *message && out < end; message++) {
                if (*message != 1) {
                    *out++ = *message;
                    continue;
                }
                out += snprintf(out, 24, "%lld", (long long)frame[strtol(message + 1, &rest, 10)]);
                message = rest;
            }
            *out = 0;
            break;
        }
        entry = message + strlen(message) + 1;
    }
    return status;
}

static inline planish_status planish_bind_(planish_context *context, const planish_tensor *inputs) {
    const planish_port *const ports = context->program_->inputs;
    int64_t *frame = context->frame_;
    for (int pass = 0; pass < 2; pass++) /* the second finds a name that was given two sizes */
        for (int i = 0; ports[i].name; i++) {
            int is_empty = 0;
            for (int axis = 0; axis < ports[i].rank; axis++) {
                int64_t size = inputs[i].shape[axis], wanted = ports[i].shape[axis];
                if (wanted < 0 && !pass) frame[ports[i].cells_[axis]] = size;
                if (wanted < 0) wanted = frame[ports[i].cells_[axis]];
                if (size < 0 || size != wanted) {
                    snprintf(context->error, sizeof context->error,
                             "the input '%.200s' must be %.200s, but axis %d is %lld%s", ports[i].name, ports[i].type,
                             axis, (long long)size, pass ? ", unlike another of that name" : "");
                    return PLANISH_BAD_SHAPE;
                }
                is_empty |= !size;
            }
            if (!is_empty && (!inputs[i].data || (uintptr_t)inputs[i].data % (size_t)ports[i].element_bytes))
                return planish_fail_(context, PLANISH_BAD_ARGUMENT, "the data of the input '%.200s' is null or misaligned",
                                     ports[i].name);
            frame[ports[i].handle_] = (int64_t)(uintptr_t)&inputs[i].data;
        }
    return PLANISH_OK;
}

/* Allocates the outputs that the kernels write in place, or else those that are copied out of the arena. */
static inline planish_status planish_allocate_(planish_context *context, planish_tensor *outputs, int is_provided) {
    int64_t *frame = context->frame_;
    for (const planish_port *port = context->program_->outputs; port->name; port++, outputs++) {
        size_t bytes = (size_t)port->element_bytes;
        int overflows = 0;
        if (port->is_provided_ != is_provided) continue;
        for (int axis = 0; axis < port->rank; axis++) {
            outputs->shape[axis] = frame[port->cells_[axis]];
            overflows |= planish_overflows_(&bytes, (size_t)outputs->shape[axis]);
        }
        if (overflows || !(outputs->data = malloc(bytes ? bytes : 1)))
            return planish_fail_(context, PLANISH_NO_MEMORY, "the output '%.200s' does not fit in memory", port->name);
        if (is_provided) frame[port->handle_] = (int64_t)(uintptr_t)&outputs->data;
        else if (bytes) memcpy(outputs->data, (void *)(uintptr_t)frame[port->handle_], bytes);
    }
    return PLANISH_OK;
}

static inline planish_status planish_run_(planish_context *context, const planish_tensor *inputs,
                                          planish_tensor *outputs) {
    planish_status status;
    int count = 0;
    if (!context) return PLANISH_BAD_ARGUMENT;
    if (!context->frame_ || !outputs || (!inputs && context->program_->inputs->name))
        return planish_fail_(context, PLANISH_BAD_ARGUMENT, "%s", "the context is not open, or an argument is null");
    while (context->program_->outputs[count].name) outputs[count++].data = 0;
    context->error[0] = 0;
    context->frame_[PLANISH_CELL_SEED_] = context->seed;
    context->seed = (int64_t)((uint64_t)context->seed + 1);
    if ((status = planish_bind_(context, inputs)) || (status = planish_step_(context, 0)) ||
        (status = planish_allocate_(context, outputs, 1)) || (status = planish_step_(context, context->program_->start)) ||
        (status = planish_allocate_(context, outputs, 0))) {
        while (count--) {
            free(outputs[count].data);
            outputs[count].data = 0;
        }
        planish_reset_(context);
    }
    return status;
}

#endif

#ifndef _WIN32
/* A forked child has none of its parent's workers, so it starts its own. */
static inline void @name@_forget_workers_(void) {
    memset((void *)(uintptr_t)@name@_frame_[PLANISH_CELL_POOL_], 0, @pool_bytes@);
}

static inline void @name@_watch_forks_(void) { pthread_atfork(0, 0, @name@_forget_workers_); }
#endif

/* weights: the bytes of @name@.weights, aligned to PLANISH_ALIGNMENT, which must outlast the context.
 * threads: 0 for every core. */
static inline planish_status @name@_open(planish_context *context, const void *weights, size_t weights_bytes,
                                         int threads) {
    static const planish_program_ program = {
        @name@_driver_, @name@_table_, @name@_frame_, @name@_faults_, @name@_inputs, @name@_outputs,
        @cells@, @start@, @first_slot@, @slot_count@};
#ifndef _WIN32
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, @name@_watch_forks_);
#endif
    return planish_open_(context, &program, weights, threads,
                         planish_check_weights_(weights, weights_bytes, @NAME@_WEIGHTS_BYTES, "@stamp@"));
}

/* Fills in each output's shape and data. The data is the caller's, to be passed to free().
 * After a failure there is nothing to free, context->error says why, and the context can be used again. */
static inline planish_status @name@_run(planish_context *context, const planish_tensor *inputs,
                                        planish_tensor *outputs) {
    return planish_run_(context, inputs, outputs);
}

static inline void @name@_close(planish_context *context) { planish_close_(context); }

#endif
