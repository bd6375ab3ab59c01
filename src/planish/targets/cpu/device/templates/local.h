
#define @NAME@_LOCAL_BYTES @local_bytes@

/* The same, with the kernels' scratch memory in `local`, which is aligned to @alignment@ bytes. */
static inline int @name@_run_in(@name@_arena *arena, void *local) { return (int)@name@_run_(arena, local); }
