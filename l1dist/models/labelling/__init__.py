"""The labelling methods.

A job runs through these files in turn:

    job.py               sets aside what nothing can label, and runs the steps below
    head.py              has the steps that are particular to one class a row; `tagging` has
                         those for several
    model.py             is the default method, which blends the evidence of the `experts`
    cross_validation.py  tries the experts on labels that they have not seen
    blend.py             fits their weights to the outcome
    spread.py            solves the ℓ1 problem on the full graph
    novelty.py           measures how unlike the labelled rows each row is
    next_rows.py         chooses the rows to review

They use these words:

    core       a contraction of the graph, of which every rank holds a copy
    evidence   an expert's score for each class at each node; more is likelier
    term       one block of evidence in the blend, which is a weighted sum of terms
    trust      the chance that a given label is right
    shortlist  the classes that each node has scores for; among few classes, all of them
    slot       a column of such scores; the shortlist says which class it is for each node

A function that "communicates" must be called by all ranks.
"""
