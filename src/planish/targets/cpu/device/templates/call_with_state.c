    static @name@_state state;
    @name@_reset_state(&state); /* once for each recording */

    @name@_load_state(&arena, &state);
    int status = @name@_run(&arena);
    if (status == 0) @name@_save_state(&arena, &state);
