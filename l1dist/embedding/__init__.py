"""Texts as vectors.

- To embed texts in this process, take an `encoder.Encoder` from `loading`.
- An encoder runs a `network`, which is an `onnx_network` or a `torch_network` from the `hub`. It
  reads long texts in `windows`, and leaves out those that `readability` rules out.
- The embed job copies a table into `text_rows`, fills a `vector_store` by `tasks`, and writes the
  two to its `destination`.
"""
