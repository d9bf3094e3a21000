"""The detector architectures and their layers. In shapes, B is the batch size and Q the number of queries."""
