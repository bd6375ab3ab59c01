"""The ops of the graph IR. Each states its type rule, its meaning and its lowering together."""
