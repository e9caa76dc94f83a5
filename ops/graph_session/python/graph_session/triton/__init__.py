"""The Triton back end `npu_ge`. Install it with `python -m amct_ops.graph_session.triton`."""
