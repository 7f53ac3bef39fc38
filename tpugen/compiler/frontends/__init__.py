"""Each front end turns one format of model into a graph, and knows only the graph."""
