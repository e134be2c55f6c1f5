"""One file for each table, and named as the table is. `catalogue` finds them.

A file has a docstring, whose first line is the table's help, and one function:

    def table(result: Result, *, rows: Annotated[int, Field(ge=1, description="...")] = 100)

It returns its columns, or yields them in batches. Each keyword is a flag of `export` and a keyword
of `result.table`. A file may also set `JOBS`, the jobs whose stores have the table, and
`OF_ROWS = True` if its lines have an `id`, a `label` and a `confidence`: the table then takes
`for_review` and `precision` too. Every export loads every file, so slow imports go in functions.
"""
