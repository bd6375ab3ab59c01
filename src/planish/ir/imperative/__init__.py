"""Code that runs statement by statement: routines, the tasks made of them, and their loop nests."""
