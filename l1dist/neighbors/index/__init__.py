"""The stored index and its k-nearest-neighbour graph: building, updating and searching them.

The index is an inverted file. These words are used throughout:

- A *point* is an input row after scaling, PCA and rounding, with any word coordinates.
- A *node* is a distinct point, and a vertex of the graph. Copies and near-copies share a node.
- A *leaf* is an inverted list: the few hundred nodes that are nearest to one centre.
- A *cell* is a group of leaves, and the work of one task. Nodes are numbered cell by cell. A
  *local* number counts from the start of its cell, and a *global* one from the first cell.
- A *query* *probes* a leaf when it is compared with that leaf's nodes. `nprobe` is how many leaves
  a query probes.

Start at `builder`, which calls the steps in order. `lookup` searches a finished index. A function
that takes a `Run` works on the driver and starts tasks. One that returns an `Outcome` is a task.
Tasks communicate only through files in scratch, and through the shuffle between two steps.
"""
