
/* The model's variables, which last from one call to the next. They are also among the inputs and outputs above, but
 * there a new value may lie where another input goes, so pass them on through this. */
typedef struct {
@fields@
} @name@_state;

/* Gives them the model's first values. */
static inline void @name@_reset_state(@name@_state *state) {
@reset@
}

/* Call this before each run, */
static inline void @name@_load_state(@name@_arena *arena, const @name@_state *state) {
@load@
}

/* and this after each run that gave 0, before you set any input. */
static inline void @name@_save_state(const @name@_arena *arena, @name@_state *state) {
@save@
}
