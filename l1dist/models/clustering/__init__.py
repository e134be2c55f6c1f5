"""The clustering methods.

A job runs through these files in turn:

    job.py         sets tiny components aside, runs a method, and gives the clusters their ids
    model.py       is the default method: it chooses starting clusters, and refines them
    start.py       decides between the previous result's clusters and a fresh search
    number.py      estimates the number of clusters, if the user left it open
    search.py      makes candidate clusterings of the coarse graph, and picks one by its merit
    mixture.py     offers a Gaussian mixture instead, where the data is one
    refinement.py  takes a few steps of the ℓ1 problem on the full graph

The full graph is spread over the ranks. The search works on a contraction of it, the coarse graph,
of which every rank holds a copy. A function that "communicates" must be called by all ranks.
"""
