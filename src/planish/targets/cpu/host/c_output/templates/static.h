#define @NAME@_ARENA_BYTES ((size_t)@arena_bytes@)

/* Runs the model on the calling thread, and allocates nothing.
 *
 * weights: the bytes of @name@.weights. arena: @NAME@_ARENA_BYTES of working memory, which keeps nothing between
 * calls. Both are aligned to PLANISH_ALIGNMENT. inputs, outputs: a buffer for each port; an output overlaps no other
 * buffer. seed: for random operations. */
static inline planish_status @name@_run(const void *weights, size_t weights_bytes, void *arena,
                                        const void *const *inputs, void *const *outputs, int64_t seed) {
    static const int64_t slots[][2] = {@slots@};
    int64_t *frame = (int64_t *)arena;
    planish_status status = planish_check_weights_(weights, weights_bytes, @NAME@_WEIGHTS_BYTES, "@stamp@");
    if (status) return status;
    if (!arena || (uintptr_t)arena % PLANISH_ALIGNMENT || !outputs || (@NAME@_INPUTS && !inputs))
        return PLANISH_BAD_ARGUMENT;
    memcpy(frame, @name@_frame_, @cells@ * sizeof *frame);
    frame[PLANISH_CELL_THREADS_] = 1;
    frame[PLANISH_CELL_SEED_] = seed;
    frame[PLANISH_CELL_WEIGHTS_] = (int64_t)(uintptr_t)weights;
    for (int i = 0; i < @slot_count@; i++) {
        frame[@first_slot@ + 2 * i] = (int64_t)(uintptr_t)arena + slots[i][0];
        frame[@first_slot@ + 2 * i + 1] = slots[i][1];
    }
    for (int i = 0; i < @NAME@_INPUTS; i++) {
        if (!inputs[i]) return PLANISH_BAD_ARGUMENT;
        frame[@name@_inputs[i].handle_] = (int64_t)(uintptr_t)&inputs[i];
    }
    for (int i = 0; i < @NAME@_OUTPUTS; i++) {
        if (!outputs[i]) return PLANISH_BAD_ARGUMENT;
        if (@name@_outputs[i].is_provided_) frame[@name@_outputs[i].handle_] = (int64_t)(uintptr_t)&outputs[i];
    }
    if ((status = planish_drive_(@name@_driver_, frame, @name@_table_, 0))) return status;
    if ((status = planish_drive_(@name@_driver_, frame, @name@_table_, @start@))) return status;
    for (const planish_port *port = @name@_outputs; port->name; port++, outputs++) {
        size_t bytes = (size_t)port->element_bytes;
        for (int axis = 0; axis < port->rank; axis++) bytes *= (size_t)port->shape[axis];
        if (!port->is_provided_ && bytes) memcpy(*outputs, (void *)(uintptr_t)frame[port->handle_], bytes);
    }
    return PLANISH_OK;
}

#endif
