"""From a request to a program: the pipeline, the cache key, variants and saving."""
