"""What users are told that a stage or a step does.

A step is a group of tasks or a round of the solve. Its short name also names Dask's tasks and
folders of saved work, and means nothing to a user.
"""

import re

STAGES = {
    "start": "Start the workers",
    "scan": "Read the rows",
    "reuse": "Find saved vectors",
    "embed": "Embed the texts",
    "checks": "Run checks",
    "cells": "Group nearby rows",
    "search": "Find neighbours",
    "weights": "Build the graph",
    "sample": "Choose rows to ask about",
    "ask": "Ask the annotator",
    "solve": "Work out the labels",
    "predict": "Label the new rows",
    "write": "Write the result",
    "publish": "Publish the result",
}

# The words for some steps, and the names of those steps without any number at their end.
_STEPS_BY_WORDS = {
    # Reading and checking the input.
    "reading blocks of rows": ["scan"],
    "embedding batches of texts": ["embed"],
    "reading the given graph": ["import"],
    "checking the saved graph": ["verify"],
    "reading the saved graph": ["members"],
    "checking a sample of the rows": ["checks"],
    "comparing the labelled rows with the others": ["survey"],
    # Building the graph.
    "weighing the texts' words": ["words"],
    "finding large groups in a sample": ["regions", "refine", "cells"],
    "sorting the sample into groups": ["divide-regions", "divide-cells"],
    "dividing the groups into smaller ones": ["leaves", "quantizer", "nearest"],
    "saving the groups": ["layout", "store"],
    "sending each row to its group": ["place"],
    "searching inside each group": ["nodes"],
    "searching exactly for some test rows": ["truth"],
    "choosing how widely to search": ["tune"],
    "choosing the groups to search for each row": ["route"],
    "sending rows to nearby groups": ["send"],
    "searching nearby groups": ["probe"],
    "keeping each row's nearest neighbours": ["merge"],
    "weighing the links between neighbours": ["weigh"],
    "saving the links": ["assemble"],
    "finding the graph's connected parts": ["join"],
    "linking small parts to the rest": ["centre", "bridge"],
    "passing rows between workers": ["relay"],
    # Solving.
    "sending the given labels to the workers": ["ask", "tell", "known"],
    "loading the graph": ["load"],
    "making a smaller graph": ["contracting"],
    "searching for clusters": ["merging"],
    "carrying the clusters over to all rows": ["averaging"],
    "finding coarser and finer clusters": ["levels"],
    "testing on held-out labels": ["folds"],
    "learning from all given labels": ["experts"],
    "making a first estimate": ["quadratic"],
    "refining the labels": ["irls"],
    "choosing each row's label": ["decide"],
    "looking for rows of new kinds": ["novelty"],
    "choosing rows to review": ["review"],
    "saving the labels": ["save"],
    "putting questions": ["questions"],
    "labelling batches of rows": ["predict"],
    # Writing.
    "collecting the labels": ["collect"],
    "writing blocks of rows": ["write"],
    "saving the graph": ["store-graph"],
    "copying files": ["copy"],
}
STEPS = {name: words for words, names in _STEPS_BY_WORDS.items() for name in names}


def of_stage(name: str) -> str:
    """Return the title of a stage. The name of a stage is public, so it can stand in."""
    return STAGES.get(name, name)


def of_step(name: str) -> str:
    """Return what a step does. Steps that repeat, such as "irls-2", have the same words."""
    unnumbered = re.sub(r"-\d+$", "", name)
    return STEPS.get(unnumbered, "working")
