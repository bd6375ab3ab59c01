
/* The seed of the model's random operations. Set it before each call, like an input. */
static inline int64_t *@name@_seed(@name@_arena *arena) { return (int64_t *)(void *)(arena->bytes + @seed_offset@); }
