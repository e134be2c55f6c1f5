"""The stages of a job in order, with the memory plan, reruns, gates and the summary."""
