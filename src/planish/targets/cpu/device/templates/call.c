    int status = @name@_run(&arena);
