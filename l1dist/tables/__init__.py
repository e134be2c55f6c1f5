"""What a finished result answers: its tables, explanations and nearest rows.

Each table is a module of `kinds/`. `catalogue` finds and runs them, and `export` writes one to a
file. `write_back` is `export --obs`, `explanation` is `explain`, and `queries` is `neighbors`. The
other modules hold what several of these share.
"""
