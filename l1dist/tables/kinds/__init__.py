"""One module for each table, named as the table is. `catalogue` finds them.

A table with a large algorithm is a package. The first line of the module's docstring is the
table's help. The module has one function, which returns the columns or yields them in batches:

    def table(result: Result, *, rows: Annotated[int, Field(ge=1, description="...")] = 100)

Each keyword becomes a flag of `export` and a keyword of `result.table`. The module may also set:

- `JOBS`, the jobs whose results have the table. The default is cluster, label and predict.
- `OF_ROWS = True`, if each line is a row with an `id`, a `label` and a `confidence`. The table then
  takes `for_review` and `precision` too.

Every export imports every table, so slow imports belong inside functions.
"""
