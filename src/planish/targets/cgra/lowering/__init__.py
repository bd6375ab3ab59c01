"""From stages and routines to dataflow graphs, which say what one iteration does but not where or when."""
